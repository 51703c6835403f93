"""A tool, and questions that only it can answer. `python warehouse.py` writes the data."""

import json
from pathlib import Path
from random import Random
from typing import Any

TOWNS = (
    "Atlanta", "Berlin", "Boston", "Chicago", "Dallas", "Denver", "Detroit", "Dublin", "Houston", "London",
    "Madrid", "Miami", "Moscow", "Paris", "Rome", "Seattle", "Sydney", "Tokyo", "Toronto", "Vienna",
)  # fmt: skip


def find(parcel: str) -> str:
    """Looks up where a parcel is.

    Args:
        parcel: Its code.
    """
    return f"in {Random(str(parcel)).choice(TOWNS)}"


def reward(response: str, answer: str) -> bool:
    return [town for town in TOWNS if town in response] == [answer]


def row(parcel: str) -> dict[str, Any]:
    return {"problem": f'Where is parcel "{parcel}"?', "answer": find(parcel).split()[1]}


def transcript(parcel: str) -> dict[str, Any]:
    call = {"type": "function", "function": {"name": "find", "arguments": {"parcel": parcel}}}
    messages = [
        {"role": "user", "content": row(parcel)["problem"]},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "find", "content": find(parcel)},
        {"role": "assistant", "content": f"It is {find(parcel)}."},
    ]
    return {"messages": messages, "answer": row(parcel)["answer"]}


def write_data(folder: Path) -> None:
    parcels = ["-".join(f"{number:03}") for number in Random(0).sample(range(1000), 600)]
    files = {
        "demos": map(transcript, parcels[:100]),
        "test": map(row, parcels[100:200]),
        "train": map(row, parcels[200:]),
    }
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))


if __name__ == "__main__":
    write_data(Path())
