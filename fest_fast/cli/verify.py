"""Grade rows of "response" and "answer", onto stdout."""

import json
import math
import pickle
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.columns import fields_of
from ..data.examples import Example, read_in_memory
from ..data.files import Row, read_rows
from ..data.golds import read_gold, read_gold_as_written
from ..data.rows import column_name
from ..errors import InputError
from ..notation import plain_notation
from ..recipe.schema import DataSettings, Recipe
from ..verifier.grader import Grader
from .common import add_reward_flags, reward_flags


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="JSON Lines")
    parser.add_argument(
        "--data.clean_answers",
        "--data.clean-answers",
        dest="clean_answers",
        choices=("true", "false"),
        help="clean every gold as training does, or none; by default those of rows with a problem",
    )
    add_reward_flags(parser)


def run(options: Namespace) -> int:
    cleaning = {"data.clean_answers": options.clean_answers == "true"} if options.clean_answers else {}
    _verify(options.file, Recipe().changed(reward_flags(options) | cleaning))
    return 0


def verify_file(path: str | Path, function: str = "math") -> None:
    _verify(path, Recipe().changed({"reward.function": function}))


def _verify(path: str | Path, recipe: Recipe) -> None:
    """Prints each row with its verdict added. A bad row is found before any is printed."""
    rows = dict(read_rows(path))
    if not rows:
        raise InputError(f"{path} has no rows")
    # No row is refused or left out for what only training would mind.
    data = replace(recipe.with_cleaning_chosen().data, skip_answers=())
    with Grader(recipe.reward) as grader:
        responses, golds, asked = [], {}, _as_in_training(rows, data, str(path))
        for number, row in rows.items():
            where = f"{path}, row {number}"
            responses.append(_text(row, "response", where))
            if number in asked:
                golds[number] = asked[number]
                continue
            answer = _own_answer(row, where, grader) if grader.is_own else _text(row, "answer", where)
            cleans = recipe.data.clean_answers is True
            golds[number] = Example("", _cleaned(answer) if cleans else answer, full_answer=answer)
        if recipe.data.clean_answers == "auto" and recipe.reward.function == "math-verify":
            _warn_of_unclean([gold.answer for gold in golds.values() if not gold.problem])
        if grader.reads_rows:
            golds = {number: replace(gold, row=pickle.dumps(rows[number])) for number, gold in golds.items()}
        verdicts = grader.grade(
            responses,
            list(golds.values()),
            prompts=[
                _cell(row, "prompt", str) or golds[number].problem or _cell(row, "problem", str)
                for number, row in rows.items()
            ],
            response_ids=[
                [n for n in _cell(row, "response_ids", list) if type(n) is int] for row in rows.values()
            ],
            cut_offs=[_cell(row, "cut_off", bool) for row in rows.values()],
        )
    for row, verdict in zip(rows.values(), verdicts, strict=True):
        added: Row = {"correct": verdict.correct, "decided_by": verdict.decided_by}
        added |= {"reward": verdict.reward} if grader.is_own else {}
        print(json.dumps(row | added | ({"parts": verdict.parts} if verdict.parts else {}), default=str))
    if failed := [(number, v.reason) for number, v in zip(rows, verdicts, strict=True) if v.reason]:
        number, reason = failed[0]
        print(
            f"{len(failed)} of {len(rows)} rows got no verdict; the first is row {number}: {reason}",
            file=sys.stderr,
        )


def _as_in_training(rows: dict[int, Row], data: DataSettings, name: str) -> dict[int, Example]:
    """A row with a problem or options is a data file's: its gold is cleaned, and may be a letter.

    So is one whose gold is a list, or is only in a solution. The response is never that solution.
    """
    problem, answer, demo, options, *_ = fields_of(data)
    asked = []
    for number, cells in rows.items():
        row, text = {column_name(key): cell for key, cell in cells.items()}, ""
        for column in filter(row.__contains__, problem.names):
            with suppress(InputError):
                text = text or problem.read(row[column], column)
        has_gold = bool(row.keys() & {name.partition(".")[0] for name in answer.names})
        unread = {*problem.names, *(demo.names if has_gold else ["response"])}
        rest = {key: cell for key, cell in row.items() if key not in unread}
        is_list = data.clean_answers and isinstance(row.get("answer"), list)
        if text or is_list or rest.keys() & options.names or isinstance(rest.get("solution"), str):
            asked.append(rest | {"problem": text or "?", "row number": number})
    examples = read_in_memory(asked, data, name, with_rows=True, to_ask=False).examples if asked else []
    return {pickle.loads(example.row)["row number"]: example for example in examples if example.answer}


def _cleaned(answer: str) -> str:
    return plain_notation(read_gold(answer).answer)


def _warn_of_unclean(answers: list[str]) -> None:
    """A bare response and answer get math-verify's own verdict, on the gold as it is written."""
    if count := sum(_cleaned(answer) != answer for answer in answers):
        print(
            f"{count} golds are graded as written: --data.clean_answers true cleans them as training does",
            file=sys.stderr,
        )


def _own_answer(row: Row, where: str, grader: Grader) -> str:
    gold = row.get("answer", row.get("reward_model"))
    if isinstance(gold, dict | list | bool) or (gold is None and grader.reads_rows):
        return read_gold_as_written(gold).answer
    return _text(row, "answer", where)


def _cell(row: Row, key: str, kind: type) -> Any:
    return row[key] if isinstance(row.get(key), kind) else kind()


def _text(row: Row, key: str, where: str) -> str:
    if key not in row:
        raise InputError(
            f'{where}: there is no "{key}" (it has {", ".join(map(json.dumps, row))[:200] or "no keys"})'
        )
    value = row[key]
    if isinstance(value, str):
        return value
    if key == "answer" and (type(value) is int or (type(value) is float and math.isfinite(value))):
        return str(value).upper()  # math-verify reads 1E-07 as a number, and 1e-07 as e - 7
    wanted = "text or a number" if key == "answer" else "text"
    raise InputError(f'{where}: "{key}" must be {wanted}, not {json.dumps(value, default=str)[:60]}')
