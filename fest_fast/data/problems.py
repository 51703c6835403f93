"""Makes each row's whole problem, and finds those that the model cannot be shown."""

import json
import re
from contextlib import suppress
from functools import partial
from typing import Any

from ..errors import InputError
from .cells import read_problem, written_list
from .chats import is_chat, read_tools
from .conversations import Conversation, Message
from .rows import Row, column_name
from .shapes import AFTER, BEFORE, PLACE, SYSTEM
from .table import Table

WITH_MEDIA = "with an image, a video or a sound, which the model is never shown"
TEMPLATED_TWICE = 'that are already in a chat template (data.template = "none" adds no second)'
_MEDIA = re.compile(r"(?:decoded_)?(?:image|img|video|audio)s?(?:_?(?:\d+|urls?|paths?|files?|bytes))?")
_PLACE_OF_MEDIA = ("<image>", "<video>", "<audio>")
_TEMPLATED = re.compile(
    r"<\|(?:im_start|start_header_id|user|assistant)\|>|<\uff5c(?:User|Assistant)\uff5c>|<start_of_turn>|"
    r"\[INST\]|\n<think>\s*\Z"
)
_MAYBE_A_PART = re.compile(r"facts|sentences?|input|instruction")
_ABOUT_A_PROBLEM = re.compile(
    r"solution|answer|expla|reason|rational|cot|think|thought|trace|step|response|generat|hint|feedback|"
    r"source|url|title|name|topic|subject|categor|licen|note|comment|test|code|formula|equation|reward|info|"
    r"question|problem|prompt|query|orig"  # another wording, which may hold the answer
)
_WORDS_OF_A_SENTENCE = 5


def whole_problems(table: Table) -> list[Conversation]:
    if table.has("messages"):
        table.each(_restore_chat)
    if table.in_format and all(map(table.has, table.in_format)):
        table.found["problem"] = list(dict.fromkeys(table.in_format))
        problems = table.each(lambda row: _required(table, _formatted(table, row, {})))
    else:
        read = partial(read_problem, answered_by=table.answered_by)
        problems = table.column("problem", read, Conversation())
        table.each(lambda _, problem: _required(table, problem), problems)
        table.note_rivals("problem", read)
        problems = _in_part_of_the_format(table, _with_parts(table, problems))
    return _with_tools(table, _with_system_messages(table, problems))


def has_media(cells: Row) -> bool:
    for heading, cell in cells.items():
        if _MEDIA.fullmatch(column_name(heading)):
            if isinstance(cell, str | bytes | list | dict) and cell and cell != "[]":
                return True
        elif isinstance(cell, list):
            contents = (message.get("content") for message in cell if isinstance(message, dict))
            parts = (part for content in contents if isinstance(content, list) for part in content)
            if any(isinstance(x, dict) and _MEDIA.search(str(x.get("type", list(x)))) for x in parts):
                return True
    return False


def cannot_be_asked(problem: Conversation, template: str) -> str:
    """The reason, or ""."""
    if problem.fault:
        return problem.fault
    if template != "none" and _TEMPLATED.search(str(problem)):
        return TEMPLATED_TWICE
    question = problem.question.strip()
    return WITH_MEDIA if question.startswith(_PLACE_OF_MEDIA) or question.endswith(_PLACE_OF_MEDIA) else ""


def note_unused_text(table: Table, shown: list[tuple[str, str]]) -> None:
    """Of columns of sentences that differ from row to row, judged by the first problems and golds."""
    taken = table.wanted - {"input", "instruction"} | {*table.found["problem"]}
    unused, half = [], len(shown) / 2
    for name in (name for name in table.headings if name not in taken and not _ABOUT_A_PROBLEM.search(name)):
        rows = zip(table.first_rows, shown, strict=True)
        texts = {" ".join(x): gold for row, (asked, gold) in rows if (x := _unseen(row.get(name), asked))}
        is_text = any(isinstance(row.get(name), str) for row in table.first_rows)  # a list may be of tags
        is_prose = is_text and sum(len(text.split()) >= _WORDS_OF_A_SENTENCE for text in texts) > half
        gives_away = sum(bool(re.search(rf"(?<!\w){re.escape(g)}(?!\w)", t)) for t, g in texts.items() if g)
        if texts and (is_prose or _MAYBE_A_PART.fullmatch(name)) and gives_away <= half:
            unused.append(table.headings[name])
    if unused:
        places = [*unused, *(table.headings.get(name, name) for name in table.found["problem"])]
        table.notes.append(
            f"the model is not shown {', '.join(unused)}: if that is part of the problem, set "
            f'data.problem_format, as in "{{{"} {".join(places)}}}"'
        )


def _restore_chat(row: Row) -> None:
    """Our own files have a chat twice, and as text it has lost its roles."""
    with suppress(InputError):
        if is_chat(chat := row.get("messages")) and str(read_problem(chat, "")) == row.get("problem"):
            row["problem"] = row.pop("messages")


def _required(table: Table, problem: Conversation) -> Conversation:
    if problem:
        return problem
    names = table.source_of("problem") or ", ".join(table.names["problem"].sure)
    hint = "" if table.found["problem"] else "; set data.problem_column to use another"
    headings = ", ".join(table.headings)[:300]
    raise InputError(f"the problem is empty, or under none of {names} (the file has: {headings}){hint}")


def _with_parts(table: Table, problems: list[Conversation]) -> list[Conversation]:
    """Each with the columns that belong to it, where it does not already have their text."""
    others = table.names["problem"].all
    taken = [
        *table.in_format,
        *table.found["problem"],
        *table.names["answer"].named,
        *table.names["demo"].named,
    ]
    taken += others if table.is_named("problem") else []
    names = [name for name in (*BEFORE, *AFTER) if table.has(name) and name not in taken]
    added: dict[str, None] = {}

    def with_parts(row: Row, problem: Conversation) -> Conversation:
        before = after = ""
        for name in names:
            is_rewording = name in others and problem.question.strip() in str(row.get(name))
            if _unseen(row.get(name), str(problem)) and not is_rewording:
                added[table.headings[name]] = None
                text = str(_part(table, row, name)).strip()
                if name in AFTER:
                    after += "\n\n" + text
                else:
                    before += text + (" " if name == "body" else "\n\n")  # SVAMP's is a sentence's start
        return problem.asking(before + problem.question + after)

    problems = table.each(with_parts, problems) if names else problems
    if added:
        table.notes.append(
            f"each problem has its row's {', '.join(added)}: data.problem_format builds it another way"
        )
    return problems


def _in_part_of_the_format(table: Table, problems: list[Conversation]) -> list[Conversation]:
    """A benchmark may call its problem something else than the training file does, and have no context."""
    if not (names := table.in_format):
        return problems
    table.lacks_named.append("format")
    source, missing = table.source_of("problem"), [name for name in names if not table.has(name)]
    if place := next((name for name in names if name in table.names["problem"].all or len(names) == 1), ""):
        table.notes.append(
            f"it lacks a column of data.problem_format, which is filled with {source} for {place}"
        )
        built = table.each(lambda row, problem: _formatted(table, row, {place: problem}), problems)
        return [problem.asking(problem.question.strip()) for problem in built]
    if missing != names:
        raise InputError(
            f"{table.name} has no column {missing[0]}, which data.problem_format needs (it has: "
            f"{', '.join(table.headings)[:300]})"
        )
    table.notes.append(f"it has no column of data.problem_format, so the problem is {source} alone")
    return problems


def _formatted(table: Table, row: Row, given: dict[str, Conversation]) -> Conversation:
    """A cell that is a chat gives its last message to the format, and keeps the earlier ones."""
    parts = {name: given.get(name) or _part(table, row, name) for name in table.in_format}
    text = PLACE.sub(
        lambda x: parts[column_name(x[1])].question if x[1] else x[0][0], table.settings.problem_format
    )
    chat = next((part for part in parts.values() if len(part) > 1 or part.fault), Conversation())
    return chat.asking(text) if any(parts.values()) else Conversation()


def _with_system_messages(table: Table, problems: list[Conversation]) -> list[Conversation]:
    names = [name for name in SYSTEM if table.has(name) and name not in table.in_format]

    def with_own(row: Row, problem: Conversation) -> Conversation:
        texts = (str(_part(table, row, name)) for name in names if isinstance(row.get(name), str))
        if problem[0].role != "system" and (text := next(filter(None, texts), "")):
            return Conversation([Message("system", text), *problem])
        return problem

    problems = table.each(with_own, problems) if names else problems
    if not table.settings.keep_system_messages:
        bare = [Conversation(x for x in problem if x.role != "system" or x.fault) for problem in problems]
        if count := sum(old != new for old, new in zip(problems, bare, strict=True)):
            table.notes.append(
                f"dropped {count:,} rows' system messages: data.keep_system_messages keeps them"
            )
        return bare
    if table.settings.system_prompt and (count := sum(problem[0].role == "system" for problem in problems)):
        table.notes.append(f"{count:,} rows keep their own system message in place of data.system_prompt")
    return problems


def _with_tools(table: Table, problems: list[Conversation]) -> list[Conversation]:
    if not table.has("tools") or "tools" in table.in_format or table.settings.template == "none":
        return problems
    cells = [written_list(table.cell(row, "tools")) for row in table.rows]
    tools = list(map(read_tools, cells))
    table.found["tools"] = ["tools"] * any(tools)
    if unread := sum(bool(cell) and not read for cell, read in zip(cells, tools, strict=True)):
        table.notes.append(f"the tools of {unread:,} rows are not shown: they are not lists of JSON schemas")
    each = zip(problems, tools, strict=True)
    return [problem.asking(problem.question, tools=json.dumps(read, default=str)) for problem, read in each]


def _part(table: Table, row: Row, name: str) -> Conversation:
    """A cell as a part of a problem. Unless it is text or a chat, it is written as JSON."""
    cell = table.cell(row, name)
    if isinstance(cell, str) or (is_chat(cell) and any(x.keys() & {"role", "from"} for x in cell)):
        return read_problem(cell, name, table.answered_by)
    return Conversation.of("" if cell is None else json.dumps(cell, ensure_ascii=False, default=str))


def _unseen(cell: Any, asked: str, depth: int = 3) -> list[str]:
    """The cell's texts that are not in the problem. HotpotQA's context is an object of lists of lists."""
    if isinstance(cell, list | dict) and depth:
        items = cell.values() if isinstance(cell, dict) else cell
        return [text for item in items for text in _unseen(item, asked, depth - 1)]
    return [cell] if isinstance(cell, str) and cell.strip() not in asked else []
