"""Holds many prompts in little memory, and in a Parquet file."""

import json
import pickle
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..records import Prompt, Trace

_IDS, _TEXT, _AT_ONCE = pa.list_(pa.int32()), pa.large_string(), 1024
_SCHEMA = pa.schema(
    {
        "ids": _IDS,
        "demo": _IDS,
        "demo_mask": pa.large_binary(),  # if any of it is not trained on. A file may lack the column
        "question": _TEXT,
        "gold": _TEXT,  # as JSON, which holds half a surrogate pair where UTF-8 cannot
        "row": pa.large_binary(),
    }
)


class NotJson(ValueError):
    pass


class PromptTable(Sequence[Prompt]):
    """Four bytes a token, where lists of Python's integers take forty. Each prompt is made on demand."""

    def __init__(self, prompts: Iterable[Prompt]) -> None:
        self._table = pa.Table.from_batches(_batches(map(_cells, prompts)), _SCHEMA)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: Any) -> Any:
        return _prompt(self._table.slice(range(len(self))[index], 1).to_pylist()[0])

    def __iter__(self) -> Iterator[Prompt]:
        return (_prompt(cells) for batch in self._table.to_batches() for cells in batch.to_pylist())


def write_prompts(path: Path, prompts: Iterable[Prompt], about: dict[str, Any]) -> None:
    """Rows are written as JSON: a run may be passed on, and reading a pickle runs its author's code."""
    schema = _SCHEMA.with_metadata({"about": json.dumps(about)})
    with pq.ParquetWriter(path, schema, compression="zstd", write_page_checksum=True) as file:
        for batch in _batches(_cells(x) | {"row": x.row and row_as_json(x.row)} for x in prompts):
            file.write_batch(batch)


def read_about(path: Path) -> dict[str, Any]:
    return json.loads(pq.read_schema(path).metadata[b"about"])


def read_prompts(path: Path) -> Iterator[Prompt]:
    for batch in pq.ParquetFile(path, page_checksum_verification=True).iter_batches(_AT_ONCE):
        for cells in batch.to_pylist():
            yield _prompt(cells | {"row": cells["row"] and pickle.dumps(json.loads(cells["row"]))})


def demo_mask(prompt: Prompt) -> bytes:
    """Empty if all is trained on."""
    mask = prompt.demo.response_mask if prompt.demo else b""
    return mask if 0 in mask else b""


def _batches(rows: Iterator[dict[str, Any]]) -> Iterator[pa.RecordBatch]:
    while some := list(islice(rows, _AT_ONCE)):
        yield pa.RecordBatch.from_pylist(some, _SCHEMA)


def _cells(prompt: Prompt) -> dict[str, Any]:
    gold = json.dumps([prompt.answer, prompt.full_answer, prompt.choices])
    demo = prompt.demo and prompt.demo.response
    return vars(prompt) | {"demo": demo, "demo_mask": demo_mask(prompt), "gold": gold}


def _prompt(cells: dict[str, Any]) -> Prompt:
    ids, (answer, full_answer, choices) = cells["ids"], json.loads(cells["gold"])
    demo = Trace(ids, cells["demo"], cells.get("demo_mask") or b"") if cells["demo"] else None
    return Prompt(ids, answer, demo, tuple(choices), cells["row"], full_answer, cells["question"])


def row_as_json(pickled: bytes) -> bytes:
    row = pickle.loads(pickled)
    text = json.dumps(row, default=str, skipkeys=True)
    if ascii(json.loads(text)) != ascii(row):
        raise NotJson
    return text.encode()
