"""The shapes that rows come in: which columns may hold each part of an example."""

import re
from typing import NamedTuple

from ..errors import InputError
from ..recipe.schema import DataSettings
from .cells import DIALOGUES
from .rows import Row, column_name

_OTHER_PROBLEMS = ["query", "instruction", "input", "problem_statement", "question_text"]
_OTHER_ANSWERS = ["final_answer", "ground_truth", "gold", "gold_answer", "expected_answer", "correct_answer"]
_OTHER_ANSWERS += ["answers", "answerkey"]
# These may hold something else, such as the bare answer, so they count only where they hold a solution.
_LIKELY_DEMOS = "generations solution generated_solution cot_content rationale response completion output"
# Ranks of names, the best first. Within one the first name that a row has wins, unless they must agree.
_USUAL = {
    "problem": [["problem", "question", "prompt"], _OTHER_PROBLEMS, DIALOGUES],
    "answer": [["answer", "reward_model", "reward_model.ground_truth"], _OTHER_ANSWERS],
    "demo": [["demo", "target"], *([name] for name in (*_LIKELY_DEMOS.split(), *DIALOGUES))],
    "options": [["options", "choices", "endings"]],
    "benchmark": [["data_source", "benchmark"]],
}
MUST_AGREE = {*_OTHER_PROBLEMS, *_OTHER_ANSWERS}
# What a question is about goes before it, and what it is to be applied to goes after.
BEFORE = ["instruction", "context", "contexts", "passage", "passages", "paragraph", "paragraphs", "story"]
BEFORE += ["article", "document", "documents", "table", "premise", "body"]
AFTER = ["hypothesis", "input", "starter_code"]
SYSTEM = ["system", "system_prompt"]
# What a file of a model's attempts may say of them: whether each is right, and what the answer really is.
MARK = re.compile(r"(?:is_)?correct(?:ness\w*)?")
OTHER_GOLD = re.compile(
    r"(?!pred|model|gen|extr|parsed|is_|has_)(?:\w*(?:answers?|gold|truth)|ans|gt|label|expected)"
)
PLACE = re.compile(r"\{\{|\}\}|\{([^\W\d][\w .-]*)\}")  # in a format; so that \boxed{} needs no escape


class Names(NamedTuple):
    named: list[str]  # by the recipe: these come first, and are used even where they are blank
    usual: list[list[str]]

    @property
    def all(self) -> list[str]:
        return [name for rank in (self.named, *self.usual) for name in rank]

    @property
    def sure(self) -> list[str]:
        return self.named + self.usual[0]


def names_by_part(settings: DataSettings) -> dict[str, Names]:
    """A column that the recipe names for one part is not guessed for a later one, but a dialogue has two."""
    names, taken = {}, set[str]()
    for part, usual in _USUAL.items():
        named = [column_name(x) for x in getattr(settings, f"{part}_column", "").split(",") if x.strip()]
        names[part] = Names(named, [[name for name in rank if name not in taken] for rank in usual])
        taken |= set(named) - set(DIALOGUES)
    return names


def is_formatted(row: Row, problem_format: str) -> bool:
    return all(text.strip() in str(row.get("problem")) for text in PLACE.split(problem_format)[::2])


def columns_in(problem_format: str) -> list[str]:
    names = [column_name(name) for name in PLACE.findall(problem_format) if name]
    if problem_format and not names:
        raise InputError(f"data.problem_format names no column, as {{question}} would: {problem_format!r}")
    return names
