"""Opens a source, and reads its rows with the library of its format."""

import gzip
import io
import json
import math
import os
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, explaining
from ..own_code import Named
from ..recipe.files import SHIPPED
from .json_rows import json_rows
from .rows import MAX_ROW, TOO_LARGE, Rows, bad_row
from .sources import BUILTIN, DATASET, DatasetName, locate
from .table_rows import table_rows

_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_UNREAD_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook: unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook: save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd: unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz: unpack it, or use gzip",
    b"BZh9": "compressed with bzip2: unpack it, or use gzip",
    b"version https://git-lfs": "a Git LFS pointer: fetch the file with `git lfs pull`",
}
_ROWS_AT_ONCE = 64  # few, because each may be as large as the limit
_UNPACKS_AT_MOST, _FREE_BYTES = 1000, 16 * MAX_ROW  # times a parquet file's size, once past so many bytes


def read_rows(source: str | Path, headings: Sequence[str] = ()) -> Rows:
    """Each row with its number from 1, which in JSON Lines and CSV is the line that it starts on.

    `headings` are the column names that the caller knows. They tell a table's header from its title, and
    a row from a JSON object that wraps the rows; without them, text must be plain JSON rows.
    """
    if isinstance(source, Named):
        return _in_memory(source.value, source)
    name, path = str(source), locate(str(source))
    if path.startswith(DATASET):
        return _in_memory(_dataset(DatasetName.parse(path), name), name)
    file = SHIPPED / f"{path.removeprefix(BUILTIN)}.jsonl" if path.startswith(BUILTIN) else Path(path)
    return _in_file(file, name, headings)


def _in_file(file: Path, name: str, headings: Sequence[str]) -> Rows:
    try:
        with file.open("rb") as raw:
            content = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
            is_parquet = content.peek(4).startswith(_PARQUET)
            yield from _in_parquet(content, name) if is_parquet else _in_text(content, name, headings)
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file") from None
    except IsADirectoryError as error:
        hint = f"name a file in it, or write {DATASET}{name} if it is a Hugging Face dataset"
        raise InputError(f"{name} cannot be read: {error.strerror}; {hint}") from None
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 30, 0) : error.end + 30].decode(error.encoding, "replace")
        raise InputError(f"{name} is not {error.encoding.upper()} near {near!r}: save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _in_text(content: io.BufferedReader | gzip.GzipFile, name: str, headings: Sequence[str]) -> Rows:
    """The content decides. The extension only picks the reader that will explain a doubtful file best."""
    start = content.peek(64)
    for signature, what in _UNREAD_FORMATS.items():
        if start.startswith(signature):
            raise InputError(f"{name} is {what}")
    encoding = json.detect_encoding(start)
    opening = start.decode(encoding, "ignore").replace("\ufeff", "").lstrip()[:1]
    extension = Path(name.lower().removesuffix(".gz")).suffix
    if extension in (".csv", ".tsv"):
        is_table = opening != "{"
    else:
        is_table = opening not in ("{", "[", "") and extension not in (".json", ".jsonl", ".ndjson")
    return (table_rows if is_table and headings else json_rows)(
        io.TextIOWrapper(content, encoding), name, headings
    )


def _in_parquet(content: io.BufferedReader | gzip.GzipFile, name: str) -> Rows:
    with explaining(f"{name} needs `pip install pyarrow`", ImportError):
        import pyarrow.parquet

    # Without a buffer a whole row group is held at once. With one, reading seeks backward, which gzip
    # can do only by starting again.
    buffer_size = 0 if isinstance(content, gzip.GzipFile) else 2**20
    with explaining(f"{name} is a damaged parquet file", pyarrow.ArrowException, OverflowError):
        file = pyarrow.parquet.ParquetFile(content, buffer_size=buffer_size, pre_buffer=False)
        size, groups = os.fstat(content.fileno()).st_size, range(file.num_row_groups)
        is_repetitive = sum(file.metadata.row_group(n).total_byte_size for n in groups) > 100 * size
        batches = file.iter_batches(1 if is_repetitive else _ROWS_AT_ONCE, use_threads=False)
        yield from _in_batches(batches, name, room=max(_UNPACKS_AT_MOST * size, _FREE_BYTES))


def _in_batches(batches: Iterable[Any], name: str, room: float = math.inf) -> Rows:
    first = 1
    for batch in batches:
        for index in range(len(batch) if batch.nbytes > MAX_ROW else 0):
            if batch.slice(index, 1).nbytes > MAX_ROW:
                raise bad_row(name, first + index, TOO_LARGE)
        if (room := room - batch.nbytes) < 0:  # rows may share one long value, which the file holds once
            limits = f"{_FREE_BYTES // 2**20} MiB and {_UNPACKS_AT_MOST:,} times its own size"
            raise bad_row(name, first, f"the file unpacks to over the limit of {limits}")
        yield from enumerate(batch.to_pylist(), first)
        first += len(batch)


def _dataset(wanted: DatasetName, name: str) -> Any:
    if not wanted.path or (os.path.isabs(wanted.path) and not os.path.isdir(wanted.path)):
        raise InputError(f"{name}: there is no such folder")
    is_saved = any(Path(wanted.path, file).is_file() for file in ("state.json", "dataset_dict.json"))
    if is_saved and wanted.config:
        raise InputError(f"{name}: a folder from save_to_disk has no configs")
    try:
        import datasets

        if is_saved:
            dataset = datasets.load_from_disk(os.path.join(wanted.path, wanted.split))
        else:
            dataset = datasets.load_dataset(wanted.path, wanted.config or None, split=wanted.split or None)
    except Exception as error:  # the hub, its HTTP client, pyarrow and datasets each have their own
        what = "this" if name.startswith(DATASET) else "there is no such file, and this"
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise InputError(f"{name}: {what} cannot be loaded as a Hugging Face dataset: {cause}") from None
    if not isinstance(dataset, dict):
        return dataset
    split, *others = dataset
    if others:  # guessing "train" would have an evaluation score the training set
        example = wanted._replace(split=split)
        raise InputError(f"{name} has the splits {', '.join(dataset)}: name one, as in {example}")
    return dataset[split]


def _in_memory(rows: object, name: str) -> Rows:
    """Dicts go through JSON, so that they give just what a file of them would."""
    if not isinstance(rows, list | tuple):
        import datasets

        if not isinstance(rows, datasets.Dataset):
            hint = f": pick one of {', '.join(rows)}" if isinstance(rows, datasets.DatasetDict) else ""
            raise InputError(f"{name} must be a list of dicts or a Dataset, not {type(rows).__name__}{hint}")
        yield from _in_batches(rows.with_format("arrow").iter(_ROWS_AT_ONCE), name)
        return
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise bad_row(name, number, f"a row must be a dict, not {type(row).__name__}")
        with explaining(f"{name}, row {number}: JSON cannot hold it"):
            line = json.dumps(row, ensure_ascii=False, default=_from_numpy)
        if len(line) > MAX_ROW:
            raise bad_row(name, number, TOO_LARGE)
        yield number, json.loads(line)


def _from_numpy(value: Any) -> Any:
    """pandas leaves numpy's arrays and numbers in its records."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"it has a {type(value).__name__}")
    return value.tolist()
