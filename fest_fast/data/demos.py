"""Finds what a template cannot write, and the demos that do not fit, or teach a wrong answer or none."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from ..errors import InputError, RunError
from ..labels import undressed
from ..recipe.schema import Recipe
from ..records import Dialogue, Response, Trace
from ..redaction import without_message
from ..verifier.answers import Case, commitments
from ..verifier.grader import Grader
from .conversations import Conversation, Transcript, turns_of
from .examples import Example
from .golds import read_gold
from .stops import up_to_stop
from .tokens import ANOTHER_TEMPLATE, Codec

TOO_LONG = "for length"
_WRONG, _CUT = "whose final answer is wrong", "that rollout.stop would cut before their answer"
_PLAIN_NUMBER, _NUMBER = re.compile(r"-?\d+(?:\.\d+)?"), re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?")
_BRACKETED = re.compile(r"\A\((\d+)\)\Z")
_ENDS_ON_A_NUMBER = re.compile(r"\d[$*]*\.?\s*\Z")
_TAIL = 300  # characters, in which a conclusion is looked for


def writable(examples: list[Example], codec: Codec, name: str) -> tuple[list[Example], list[str]]:
    """Without those whose turns or tools the template cannot write, and with a line for each cause."""
    faults = [codec.fault(example.problem) for example in examples]
    lines = [f"left out {count:,} rows {fault}" for fault, count in Counter(filter(None, faults)).items()]
    if faults and all(faults):
        raise InputError(f"{name} has no rows but {len(faults):,} {faults[0]}. {ANOTHER_TEMPLATE}")
    return [example for example, fault in zip(examples, faults, strict=True) if not fault], lines


def lay_out(example: Example, recipe: Recipe, codec: Codec) -> tuple[Trace | None, str]:
    """The demo as a rollout would have it; and why it is passed over, or ""."""
    longest_prompt, longest = recipe.data.max_prompt_tokens, recipe.rollout.max_tokens
    if not (
        codec.may_fit(example.problem, longest_prompt)
        and codec.may_fit(turns_of(example.demo), longest_prompt + longest)
    ):
        return None, TOO_LONG
    if fault := codec.fault(example.problem):
        return None, fault
    codec.render(example.problem)  # a template that refuses any prompt stops the run
    try:
        demo = codec.demo_trace(example.problem, example.demo)
    except InputError as error:
        return None, f"that cannot be written ({error})"
    if len(demo.prompt) > longest_prompt or len(demo.response) > longest:
        return demo, TOO_LONG
    return demo, "" if demo.token_count else "with nothing to train on"


def demo_faults(
    examples: Sequence[Example], recipe: Recipe, grader: Callable[[], Grader], codec: Codec | None
) -> list[str]:
    """For each, why its demo is passed over, or "".

    A low reward alone may be for a demo's format or style, or because no answer was found in it. So the
    grader is asked only where the demo seems to conclude with something else than the gold.
    """
    is_own, stop = ":" in recipe.reward.function, recipe.rollout.stop
    faults = [_CUT if _is_cut_short(example, stop) else "" for example in examples]
    doubted = [n for n, x in enumerate(examples) if x.demo and not faults[n] and _is_doubted(x, is_own)]
    if doubted and can_grade(grader(), codec):
        verdicts = grader().grade([as_written(examples[n], stop, grader(), codec) for n in doubted])
        for n, verdict in zip(doubted, verdicts, strict=True):
            earned_nothing = verdict.reward <= 0 and not verdict.reason
            is_wrong = not verdict.correct if examples[n].answer else earned_nothing
            cause = f"on which the reward failed ({without_message(verdict.reason)})"
            faults[n] = (cause if verdict.failed else _WRONG) if is_wrong else ""
    return faults


def can_grade(grader: Grader, codec: Codec | None) -> bool:
    has_its_ids = bool(codec) or "response_ids" not in grader.wants or grader.is_batched
    return has_its_ids and not grader.reads_environment


def as_written(example: Example, stop: Sequence[str], grader: Grader, codec: Codec | None) -> Response:
    """Its demo, to be graded. Whether that is right does not depend on the tokenizer."""
    prompt = codec.render(example.problem) if codec else str(example.problem)
    ids = codec.demo_ids(example.problem, example.demo) if codec else ()
    dialogue = dialogue_of(example, grader, codec)
    return Response(up_to_stop(example.demo, stop), example, prompt, ids, dialogue=dialogue)


def dialogue_of(example: Example, grader: Grader, codec: Codec | None) -> Dialogue | None:
    """For a reward that names `messages`. As in a rollout's, a call is in its turn's text."""
    if "messages" not in grader.wants or (codec and not codec.has_many_turns):
        return None
    turns = turns_of(example.demo)
    messages = [{k: x[k] for k in x if k in ("role", "name", "content")} for x in turns.messages()]
    for n in (n for n, turn in enumerate(turns) if turn.role == "assistant"):
        text = Transcript.of(Conversation(turns[: n + 1]))
        if codec:
            text = codec.response_text(codec.demo_ids(example.problem, text), special_tokens=True)
        messages[n]["content"] = str(text)
    return Dialogue(messages)


def _is_cut_short(example: Example, stop: Sequence[str]) -> bool:
    kept = up_to_stop(example.demo, stop)
    if len(kept) >= len(example.demo.rstrip()):
        return False
    if _final_answer(example.demo):
        return not _final_answer(kept)
    return example.answer in example.demo and example.answer not in kept


def _is_doubted(example: Example, by_own_reward: bool) -> bool:
    if not example.answer:  # only the reward knows what is right
        return True
    gold = read_gold(example.answer).answer
    if stated := _final_answer(example.demo):
        return gold not in (stated, read_gold(_BRACKETED.sub(r"\1", undressed(stated))).answer)
    if by_own_reward or not (
        _PLAIN_NUMBER.fullmatch(gold) and _ENDS_ON_A_NUMBER.search(example.demo[-_TAIL:])
    ):
        return False
    return gold not in (read_gold(number).answer for number in _NUMBER.findall(example.demo))


def _final_answer(demo: str) -> str:
    """Cleaned as a gold is. Empty if the demo marks none."""
    try:
        (found,) = commitments([Case(demo, "")])
    except RunError:  # a reward of one's own needs no compiler
        return ""
    # A proof may speak of "the answer" long before it ends.
    is_an_aside = found.form == "statement" and found.offers[-1] not in demo[-_TAIL:]
    stated = ", ".join(found.offers).strip("* ")
    return read_gold(stated).answer if found.is_marked and not is_an_aside else ""
