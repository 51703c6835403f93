"""Reads the rows of a JSON Lines or parquet file."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import InputError, first_line

Row = dict[str, Any]
_SHIPPED = Path(__file__).parents[1] / "recipes"


def read_rows(path: str | Path) -> Iterator[tuple[int, Row]]:
    """Each row with its number from 1, which in a text file is its line. The content decides the format."""
    name = str(path)
    file = _SHIPPED / f"{name.removeprefix('builtin:')}.jsonl" if name.startswith("builtin:") else Path(path)
    try:
        with file.open("rb") as raw:
            start = raw.peek(4)[:4]
            if start == b"PAR1":
                yield from enumerate(_parquet_rows(raw, name), 1)
            else:
                yield from _json_lines(gzip.open(raw) if start[:2] == b"\x1f\x8b" else raw, name)  # noqa: SIM115
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _parquet_rows(raw: io.BufferedReader, name: str) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        for batch in pyarrow.parquet.ParquetFile(raw).iter_batches(batch_size=1024):
            yield from batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise InputError(f"{name} is a damaged parquet file: {first_line(error)}") from None


def _json_lines(raw: io.BufferedReader | gzip.GzipFile, name: str) -> Iterator[tuple[int, Row]]:
    encoding = "utf-16" if raw.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8"
    # Bad bytes are let through the decoder so that the message can name their line.
    for number, line in enumerate(io.TextIOWrapper(raw, encoding, errors="surrogateescape"), 1):
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        try:
            line.encode()
            row = json.loads(line)
        except UnicodeError:
            raise InputError(f"{name}, row {number}: this is not UTF-8 text") from None
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", first_line(error))
            raise InputError(f"{name}, row {number}: expected JSON Lines or parquet ({cause})") from None
        if not isinstance(row, dict):
            raise InputError(f"{name}, row {number}: each line must be one JSON object")
        yield number, row
