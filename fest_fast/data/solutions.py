"""Finds each row's gold and demo, of which either may be inside the other."""

from typing import Any

from ..errors import InputError
from .cells import DIALOGUES, is_missing, read_demo
from .conversations import Transcript
from .golds import Gold, gold_in_solution, read_gold, read_gold_as_written
from .rows import Row, bad_row, quoted
from .shapes import MARK, OTHER_GOLD
from .table import Table
from .table_rows import has_decimal_point, require_unchanged

_ATTEMPTS = {"generations", "generated_solution", "response", "completion", "output", *DIALOGUES}
_LONGEST_BARE_ANSWER = 200
_NO_GOLD = Gold("")
_NOT_TEXT = Gold("")  # an object or a truth value, which only a reward of one's own can use


def golds_and_demos(table: Table) -> tuple[list[Gold], list[str]]:
    golds, demos = _given_golds(table), _given_demos(table)
    if not table.found["answer"]:
        golds = [Gold(gold_in_solution(demo)) for demo in demos]
        _require_no_other_gold(table, golds)
    if not (table.with_rows or any(gold.answer for gold in golds)):
        raise InputError(
            f"{table.name}: no row has a gold answer in {table.source_of('answer') or 'a usual column'}, "
            f"or boxed in a solution (it has: {', '.join(table.headings)[:300]}); set data.answer_column"
        )
    if not table.found["answer"] and any(gold.answer for gold in golds):
        table.found["answer"] = [f"the end of {table.source_of('demo')}"]
    return golds, _demos(table, golds, demos)


def _given_golds(table: Table) -> list[Gold]:
    read = read_gold if table.settings.clean_answers else read_gold_as_written
    # Spreadsheets separate cells with semicolons just where they write a decimal comma.
    written = (row.get(name) for name in filter(table.has, table.names["answer"].all) for row in table.rows)
    may_have_decimal_comma = table.separator == ";" and not any(map(has_decimal_point, written))

    def gold_in(cell: Any, _: str) -> Gold | None:
        if table.separator and isinstance(cell, str):
            require_unchanged(cell, may_have_decimal_comma)
        try:
            gold = read(cell)
        except InputError:
            return _NOT_TEXT
        return gold if gold.answer else None

    golds = [gold or _NO_GOLD for gold in table.column("answer", gold_in, None)]
    table.note_rivals("answer", lambda cell, _: read(cell).answer)
    if odd := [number for number, gold in zip(table.numbers, golds, strict=True) if gold is _NOT_TEXT]:
        if not (table.with_rows or any(gold.answer for gold in golds)):
            cause = "the answer must be text or a number, unless reward.function is your own"
            raise bad_row(table.name, odd[0], cause)
        table.notes.append(
            f"{len(odd):,} golds are not text or numbers, and so no answer; the first is row {odd[0]}"
        )
    return golds


def _given_demos(table: Table) -> list[str]:
    """But for those that are marked wrong. A mark beside a model's attempt says nothing of a reference."""

    def demo_in(cell: Any, name: str) -> str:
        holds_the_problem = name in table.found["problem"]
        try:
            return read_demo(cell, name, holds_the_problem, table.answered_by)
        except InputError:
            if name in table.names["demo"].sure:
                raise
            return ""  # any other column may hold something else

    def is_wrong(row: Row, demo: str) -> bool:
        verdicts = {as_truth(row.get(name)) for name in marks} - {None}
        return bool(demo) and (verdicts == {False} or bool(as_truth(row.get("cut_off"))))

    demos = table.column("demo", demo_in, "")
    marks = [name for name in _marks(table) if name not in table.found["answer"]]
    attempts = _ATTEMPTS.intersection(table.headings).difference(DIALOGUES)
    are_of_others = attempts and _ATTEMPTS.isdisjoint(table.found["demo"])
    if are_of_others or not (marks or table.has("cut_off")):
        return demos
    wrong = table.each(is_wrong, demos)
    if any(wrong):
        table.notes.append(f"passed over {sum(wrong):,} demos that are marked wrong or cut off")
    return ["" if is_marked else demo for demo, is_marked in zip(demos, wrong, strict=True)]


def _demos(table: Table, golds: list[Gold], demos: list[str]) -> list[str]:
    """From the demos' column, or else from an answer that is worked out, as GSM8K's are."""
    if set(table.found["demo"]) - set(table.names["demo"].sure):
        worked = any(gold.solution for gold in golds)  # a "response" beside those is likely a model's attempt
        demos = ["" if worked or _is_only(g, demo) else demo for g, demo in zip(golds, demos, strict=True)]
    if not any(demos):
        table.found["demo"] = []
    filled = [demo or gold.solution for gold, demo in zip(golds, demos, strict=True)]
    if table.is_named("demo") or filled == demos:
        return demos
    table.found["demo"] += table.found["answer"]
    return filled


def _is_only(gold: Gold, demo: str) -> bool:
    is_bare = 0 < len(demo) <= _LONGEST_BARE_ANSWER and not any(
        x in demo for x in ("\\boxed", "\\fbox", "####")
    )
    return is_bare and not isinstance(demo, Transcript) and read_gold(demo).answer == gold.answer


def _require_no_other_gold(table: Table, golds: list[Gold]) -> None:
    """For golds that were taken from the solutions, which may be a model's."""
    others = {"correct"}.difference(_marks(table))
    names = [name for name in table.headings if name in others or OTHER_GOLD.fullmatch(name)]

    def require_agreement(row: Row, gold: Gold) -> None:
        for name in names:
            try:
                other = read_gold(row.get(name)).answer
            except InputError:  # a truth value or an object
                continue
            if gold.answer and other and gold.answer not in (other, *other.split(", ")):
                raise InputError(
                    f"the gold may be {quoted(other)}, in {name}, or {quoted(gold.answer)}, in "
                    f"{table.source_of('demo')}: set data.answer_column to one of them"
                )

    table.each(require_agreement, golds)


def _marks(table: Table) -> list[str]:
    """A column called "correct" that has other values than true and false is the right answer."""

    def is_mark(cell: Any) -> bool:
        return is_missing(cell) or cell == "" or as_truth(cell) is not None

    names = filter(MARK.fullmatch, table.headings)
    return [name for name in names if all(is_mark(row.get(name)) for row in table.rows)]


def as_truth(cell: Any) -> bool | None:
    """A table has only text."""
    word = str(cell).strip().lower().removesuffix(".0") if isinstance(cell, str | int | float) else ""
    return {"true": True, "1": True, "false": False, "0": False}.get(word)
