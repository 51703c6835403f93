"""Grade rows of "response" and "answer", onto stdout."""

import json
import math
import pickle
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..data.cells import read_problem
from ..data.conversations import Conversation
from ..data.examples import Example, examples_in
from ..data.files import read_rows
from ..data.golds import read_gold, read_gold_as_written
from ..data.rows import OwnRows, Row, bad_row, column_name, require_rows
from ..data.shapes import MARK
from ..data.solutions import as_truth
from ..data.table import Table
from ..errors import InputError
from ..notation import plain_notation
from ..recipe.schema import REWARD_KEYS, Recipe
from ..records import Response, stored_dialogue
from ..verifier.grader import Grader, resolve_grading
from .common import add_settings, given_settings


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="JSON Lines")
    add_settings(parser, ["data.clean_answers", *REWARD_KEYS])
    parser.epilog = "By default, only the golds of rows with a problem are cleaned as training does."


def run(options: Namespace) -> int:
    """Prints each row with its verdict added. A bad row is found before any is printed."""
    given = Recipe().changed(given_settings(options))
    recipe, cleans = resolve_grading(given), given.data.clean_answers
    if not (numbered := list(read_rows(options.file))):
        raise InputError(f"{options.file} has no rows")
    numbers, rows = zip(*numbered, strict=True)
    with Grader(recipe.reward) as grader:
        asked = _as_in_training(numbered, Table(options.file, recipe.data, with_rows=True))
        responses, own_rows = [], OwnRows()
        for place, (number, row) in enumerate(numbered):
            try:
                text = _text(row, "response")
                gold = asked.get(place) or _bare_gold(row, grader, cleans=cleans is True)
            except InputError as error:
                raise bad_row(options.file, number, error) from None
            gold = replace(gold, row=pickle.dumps(own_rows.of(row))) if grader.reads_rows else gold
            prompt = _cell(row, "rendered_prompt", str) or _cell(row, "prompt", str)
            prompt = prompt or str(gold.problem) or _cell(row, "problem", str)
            ids = [n for n in _cell(row, "response_ids", list) if type(n) is int]
            cut_off = _cell(row, "cut_off", bool)
            responses.append(Response(text, gold, prompt, ids, cut_off, stored_dialogue(row)))
        if cleans == "auto" and recipe.reward.function == "math-verify":
            _warn_of_unclean([x.gold.answer for place, x in enumerate(responses) if place not in asked])
        require_rows(options.file, own_rows.lacking)
        verdicts = grader.grade(responses)
    for row, verdict in zip(rows, verdicts, strict=True):
        added: Row = {"correct": verdict.correct, "decided_by": verdict.decided_by}
        added |= {"reward": verdict.reward} if grader.is_own else {}
        print(json.dumps(row | added | ({"parts": verdict.parts} if verdict.parts else {}), default=str))
    if failed := [f"row {n}: {x.reason}" for n, x in zip(numbers, verdicts, strict=True) if x.reason]:
        print(f"{len(failed)} of {len(rows)} rows got no verdict; the first is {failed[0]}", file=sys.stderr)
    return 0


def _as_in_training(numbered: list[tuple[int, Row]], table: Table) -> dict[int, Example]:
    """By place. A row with a problem or options is a data file's: its gold is cleaned, and may be a letter.

    So is one whose gold is a list, or is only in a solution. The response is never that solution, and an
    earlier verdict is on the response. No row is refused or left out for what only training would mind.
    """
    names, places = {part: each.all for part, each in table.names.items()}, []
    for place, (number, cells) in enumerate(numbered):
        row, text = {column_name(key): cell for key, cell in cells.items()}, ""
        for column in filter(row.__contains__, names["problem"]):
            with suppress(InputError):
                text = text or str(read_problem(row[column], column))
        unread = {*names["problem"], *(names["demo"] if row.keys() & names["answer"] else ["response"])}
        unread |= {"cut_off", *(key for key in filter(MARK.fullmatch, row) if as_truth(row[key]) is not None)}
        rest = {key: cell for key, cell in row.items() if key not in unread}
        is_list = table.settings.clean_answers and isinstance(row.get("answer"), list)
        if text or is_list or rest.keys() & names["options"] or isinstance(rest.get("solution"), str):
            table.add(number, rest | {"problem": text or "?"})
            places.append(place)
    examples = examples_in(table)[0] if places else []
    return {place: example for place, example in zip(places, examples, strict=True) if example.answer}


def _bare_gold(row: Row, grader: Grader, cleans: bool) -> Example:
    gold = row.get("answer", row.get("reward_model"))
    if grader.is_own and (isinstance(gold, dict | list | bool) or (gold is None and grader.reads_rows)):
        answer = read_gold_as_written(gold).answer
    else:
        answer = _text(row, "answer")
    return Example(Conversation(), _cleaned(answer) if cleans else answer, full_answer=answer)


def _cleaned(answer: str) -> str:
    return plain_notation(read_gold(answer).answer)


def _warn_of_unclean(answers: list[str]) -> None:
    """A bare response and answer get math-verify's own verdict, on the gold as it is written."""
    if count := sum(_cleaned(answer) != answer for answer in answers):
        remedy = "--data.clean_answers true cleans them as training does"
        print(f"{count} golds are graded as written: {remedy}", file=sys.stderr)


def _cell(row: Row, key: str, kind: type) -> Any:
    return row[key] if isinstance(row.get(key), kind) else kind()


def _text(row: Row, key: str) -> str:
    if key not in row:
        raise InputError(f'there is no "{key}" (it has {", ".join(map(json.dumps, row))[:200] or "no keys"})')
    if isinstance(value := row[key], str):
        return value
    if key == "answer" and (type(value) is int or (type(value) is float and math.isfinite(value))):
        return str(value).upper()  # math-verify reads 1E-07 as a number, and 1e-07 as e - 7
    wanted = "text or a number" if key == "answer" else "text"
    raise InputError(f'"{key}" must be {wanted}, not {json.dumps(value, default=str)[:60]}')
