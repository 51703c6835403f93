"""What `rollout.cut_loops` does to the published responses in FEST_SHARED, and what it costs the host."""

import gzip
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

from fest_fast.rollout.repetition import STRIDE, Repetition
from fest_fast.verifier import Verifier

from .drafter import TOKENIZER
from .lengths import LIMIT
from .record import RESULTS, Record

_SETS = {"Qwen2.5-Math-7B": "qwen2.5-math-7b-base", "DeepSeek-R1": "deepseek-r1", "all": ""}


def measure(rows: list[dict[str, Any]], tokenizer: Any) -> dict[str, Any]:
    """Each response is first held to the paper's limit."""
    whole = [ids[:LIMIT] for ids in tokenizer([row["response"] for row in rows], verbose=False)["input_ids"]]
    began, watched = time.thread_time(), [Repetition() for _ in whole]
    for ids, repetition in zip(whole, watched, strict=True):
        for start in range(0, len(ids), STRIDE):
            if repetition.read(ids[start : start + STRIDE]):
                break
    seconds = time.thread_time() - began
    cut = [(row, ids, x.cut) for row, ids, x in zip(rows, whole, watched, strict=True) if x.cut]
    result = {
        "responses": len(rows),
        "cut": len(cut),
        "tokens_saved": sum(len(ids) - length for _, ids, length in cut) / sum(map(len, whole)),
        "recover": sum(not _loops_to_its_end(ids) for _, ids, _ in cut),
        "us_per_token": 1e6 * seconds / sum(map(len, watched)),
    }
    golds = [row["answer"] for row, _, _ in cut]
    for grader in ("math", "math-verify"):
        with Verifier(grader) as verifier:
            before = verifier.check([tokenizer.decode(ids) for _, ids, _ in cut], golds)
            after = verifier.check([tokenizer.decode(ids[:length]) for _, ids, length in cut], golds)
        result[f"right/{grader}"] = sum(verdict.correct for verdict in before)
        result[f"lost/{grader}"] = sum(
            a.correct and not b.correct for a, b in zip(before, after, strict=True)
        )
    return result


def _loops_to_its_end(ids: list[int]) -> bool:
    """Its last tokens, but for a few that the publisher's limit may have split, have come before."""
    text = "".join(map(chr, ids[:-4]))
    return text.count(text[-STRIDE:]) > 1


def main() -> None:
    with gzip.open(Path(os.environ["FEST_SHARED"], "verifier/responses.jsonl.gz"), "rt") as file:
        rows = list(map(json.loads, file))
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    about = f"`rollout.cut_loops` on published responses, in the tokens of {TOKENIZER}, up to {LIMIT:,}."
    record = Record(RESULTS, "sampling-loops", torch.device("cpu"), workload=about)
    for name, source in _SETS.items():
        record.add({"name": name, **measure([x for x in rows if x["source"].startswith(source)], tokenizer)})
    print(record.path.read_text())


if __name__ == "__main__":
    main()
