"""Makes each row's whole problem, and finds those that the model cannot be shown."""

import json
import re
from collections.abc import Container
from contextlib import suppress
from typing import Any

from ..errors import InputError
from ..recipe.schema import DataSettings
from .cells import Chat, is_missing, last_turn, messages_of, problem_text, table_cell, with_last_turn
from .columns import Column, Field, Sheet, cell_under
from .rows import Row, bad_row, column_name

_PLACE = re.compile(r"\{\{|\}\}|\{([^\W\d][\w .-]*)\}")  # so that \boxed{} needs no escape
# What a question is about goes before it, and what it is to be applied to goes after.
_BEFORE = (
    "instruction context contexts passage passages paragraph paragraphs story article document documents"
)
_PARTS = [*_BEFORE.split(), "table", "premise", "body", "", "hypothesis", "input", "starter_code"]
_SYSTEM = ["system", "system_prompt"]
PARTS_OF_A_PROBLEM = {*_PARTS, *_SYSTEM} - {""}
_MAYBE_A_PART = re.compile(r"facts|sentences?|input|instruction")
_ABOUT_A_PROBLEM = re.compile(
    r"solution|answer|expla|reason|rational|cot|think|thought|trace|step|response|generat|hint|feedback|"
    r"source|url|title|name|topic|subject|categor|licen|note|comment|test|code|formula|equation|reward|info|"
    r"question|problem|prompt|query|orig"  # another wording, which may hold the answer
)
_MEDIA = re.compile(r"(?:decoded_)?(?:image|img|video|audio)s?(?:_?(?:\d+|urls?|paths?|files?|bytes))?")
_PLACE_OF_MEDIA = re.compile(r"\A\s*<(?:image|video|audio)>|<(?:image|video|audio)>\s*\Z")
WITH_MEDIA = "with an image, a video or a sound, which the model is never shown"
_TEMPLATED_TWICE = 'that are already in a chat template (data.template = "none" adds no second)'
_WORDS_OF_A_SENTENCE = 5
_TEMPLATED = re.compile(
    r"<\|(?:im_start|start_header_id|user|assistant)\|>|<\uff5c(?:User|Assistant)\uff5c>|<start_of_turn>|"
    r"\[INST\]|\n<think>\s*\Z"
)


def columns_in(problem_format: str) -> list[str]:
    names = [column_name(name) for name in _PLACE.findall(problem_format) if name]
    if problem_format and not names:
        raise InputError(f"data.problem_format names no column, as {{question}} would: {problem_format!r}")
    return names


def prepare_problem(row: Row) -> str:
    """In place. Returns why the row cannot be asked, or ""."""
    if isinstance(chat := row.get("messages"), list) and isinstance(row.get("problem"), str):
        with suppress(InputError):  # our own files have a chat twice, and as text it has lost its roles
            if problem_text(chat, "", keep_system=True) == row["problem"]:
                row["problem"] = chat
    return WITH_MEDIA * any(_has_media(name, cell) for name, cell in row.items())


def whole_problems(
    sheet: Sheet, field: Field, settings: DataSettings, taken: Container[str]
) -> tuple[Column, list[str]]:
    """With notes on how they were built. `taken` are the columns that are named for something else."""
    names = columns_in(settings.problem_format)
    missing = [name for name in names if not sheet.has(name)]
    if names and not missing:
        problem, notes = _formatted(sheet, field, settings.problem_format, {}), []
    else:
        _require_all(sheet, problem := sheet.column(field))
        notes = _add_parts(sheet, problem, [*names, *(name for name in _PARTS if name in taken)])
        # A benchmark may call its problem something else than the training file does, and have no context.
        if place := next((name for name in names if name in field.names or len(names) == 1), ""):
            built = _formatted(sheet, field, settings.problem_format, {place: problem.values})
            problem.values[:] = [with_last_turn(text, last_turn(text).strip()) for text in built.values]
            notes.append(
                f"it lacks a column of data.problem_format, which is filled with {problem} for {place}"
            )
        elif missing != names:
            raise InputError(
                f"{sheet.name} has no column {missing[0]}, which data.problem_format needs (it has: "
                f"{', '.join(sheet.headings)[:300]})"
            )
        elif names:
            notes.append(f"it has no column of data.problem_format, so the problem is {problem} alone")
    _require_all(sheet, problem)
    _add_system_messages(sheet, problem, settings.keep_system_messages, names)
    return problem, notes + _of_system_messages(problem.values, settings)


def cannot_be_asked(name: str, problems: list[str], settings: DataSettings) -> list[str]:
    """For each problem the reason, or "". A file is refused if most would be templated twice."""
    templated = [settings.template != "none" and bool(_TEMPLATED.search(problem)) for problem in problems]
    if 2 * sum(templated) > len(problems):
        raise InputError(f"{name} has {sum(templated):,} problems {_TEMPLATED_TWICE}")
    return [
        _TEMPLATED_TWICE if twice else WITH_MEDIA * bool(_PLACE_OF_MEDIA.search(last_turn(problem)))
        for problem, twice in zip(problems, templated, strict=True)
    ]


def unused_text(sheet: Sheet, problem: Column, shown: list[tuple[str, str]], taken: set[str]) -> list[str]:
    """A note on columns of sentences that differ from row to row, judged by the first problems and golds."""
    unused, half = [], len(sheet.first_rows) / 2
    for name in (name for name in sheet.headings if name not in taken and not _ABOUT_A_PROBLEM.search(name)):
        rows = zip(sheet.first_rows, shown, strict=False)
        texts = {" ".join(x): gold for row, (asked, gold) in rows if (x := _unseen(row.get(name), asked))}
        is_text = any(isinstance(row.get(name), str) for row in sheet.first_rows)  # a list may be of tags
        is_prose = is_text and sum(len(text.split()) >= _WORDS_OF_A_SENTENCE for text in texts) > half
        gives_away = sum(bool(re.search(rf"(?<!\w){re.escape(g)}(?!\w)", t)) for t, g in texts.items() if g)
        if texts and (is_prose or _MAYBE_A_PART.fullmatch(name)) and gives_away <= half:
            unused.append(name)
    example = " ".join(f"{{{sheet.headings.get(name, name)}}}" for name in (*unused, *problem.names))
    return [
        f"the model is not shown {', '.join(map(sheet.headings.__getitem__, unused))}: if that is part of "
        f'the problem, set data.problem_format, as in "{example}"'
    ] * bool(unused)


def _require_all(sheet: Sheet, column: Column) -> None:
    for (number, row), problem in zip(sheet.rows.items(), column.values, strict=True):
        if not problem:
            names = ", ".join(column.names or column.field.sure_names)
            hint = "" if column.names else "; set data.problem_column to use another"
            cause = f"the problem is empty, or under none of {names} (it has: {', '.join(row)[:300]})"
            raise bad_row(sheet.name, number, cause + hint)


def _formatted(sheet: Sheet, field: Field, problem_format: str, given: dict[str, list[str]]) -> Column:
    names = columns_in(problem_format)
    column = Column(field, [], dict.fromkeys(names, 0), is_named=True)
    for place, (number, row) in enumerate(sheet.rows.items()):
        cells = {
            name: given[name][place] if name in given else _as_text(row, number, name, field, sheet)
            for name in names
        }
        column.values.append(_filled(problem_format, cells) if any(cells.values()) else "")
    return column


def _add_parts(sheet: Sheet, problem: Column, taken: list[str]) -> list[str]:
    """In place, where the problem does not already have them. Returns a note on it."""
    passed_over = [*taken, *problem.names, *problem.field.names * problem.is_named]
    names = [name for name in _PARTS if not name or (name in sheet.headings and name not in passed_over)]
    added: dict[str, None] = {}
    for place, (number, row) in enumerate(sheet.rows.items() if len(names) > 1 else ()):
        asked, text = problem.values[place], ""
        for name in names:
            is_rewording = name in problem.field.names and last_turn(asked).strip() in str(row.get(name))
            if not name:
                text += last_turn(asked) + "\n\n"
            elif _unseen(row.get(name), asked) and not is_rewording:
                part = _as_text(row, number, name, problem.field, sheet).strip()
                text += part + (" " if name == "body" else "\n\n")  # SVAMP's is a sentence's start
                added[sheet.headings[name]] = None
        problem.values[place] = with_last_turn(asked, text.removesuffix("\n\n"))
    note = f"each problem has its row's {', '.join(added)}: data.problem_format builds it another way"
    return [note] * bool(added)


def _add_system_messages(sheet: Sheet, problem: Column, keep: bool, taken: list[str]) -> None:
    for name in (name for name in _SYSTEM if name in sheet.headings and name not in taken):
        for place, (number, row) in enumerate(sheet.rows.items()):
            turns = messages_of(problem.values[place])
            if isinstance(row.get(name), str) and turns[0]["role"] != "system":
                text = _as_text(row, number, name, problem.field, sheet)
                system = [{"role": "system", "content": text}] * bool(text)
                problem.values[place] = Chat.of(system * keep + turns, lost_system=bool(system) and not keep)


def _of_system_messages(problems: list[str], settings: DataSettings) -> list[str]:
    chats = [problem for problem in problems if isinstance(problem, Chat)]
    if dropped := sum(chat.lost_system for chat in chats):
        return [f"dropped {dropped:,} rows' system messages: data.keep_system_messages keeps them"]
    own = sum(chat.messages[0]["role"] == "system" for chat in chats if settings.system_prompt)
    return [f"{own:,} rows keep their own system message in place of data.system_prompt"] * bool(own)


def _has_media(name: str, cell: Any) -> bool:
    if _MEDIA.fullmatch(name):
        return isinstance(cell, str | bytes | list | dict) and bool(cell) and cell != "[]"
    if not isinstance(cell, list):
        return False
    contents = (message.get("content") for message in cell if isinstance(message, dict))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(
        isinstance(part, dict) and _MEDIA.search(str(part.get("type", list(part)))) is not None
        for part in parts
    )


def _unseen(cell: Any, asked: str, depth: int = 3) -> list[str]:
    """The cell's texts that are not in the problem. HotpotQA's context is an object of lists of lists."""
    if isinstance(cell, list | dict) and depth:
        items = cell.values() if isinstance(cell, dict) else cell
        return [text for item in items for text in _unseen(item, asked, depth - 1)]
    return [cell] if isinstance(cell, str) and cell.strip() not in asked else []


def _as_text(row: Row, number: int, name: str, field: Field, sheet: Sheet) -> str:
    cell = cell_under(row, name, None)
    try:
        cell = table_cell(cell) if sheet.separator and isinstance(cell, str) else cell
        is_chat = isinstance(cell, list) and any(
            isinstance(x, dict) and x.keys() & {"role", "from"} for x in cell
        )
        if isinstance(cell, str) or is_chat:
            return field.read(cell, name)
    except InputError as error:
        raise bad_row(sheet.name, number, error) from None
    return "" if is_missing(cell) else json.dumps(cell, ensure_ascii=False, default=str)


def _filled(problem_format: str, cells: dict[str, str]) -> str:
    """A cell that is a chat gives its last message to the format, and keeps the earlier ones."""
    text = _PLACE.sub(lambda x: last_turn(cells[column_name(x[1])]) if x[1] else x[0][0], problem_format)
    return with_last_turn(next((cell for cell in cells.values() if isinstance(cell, Chat)), ""), text)
