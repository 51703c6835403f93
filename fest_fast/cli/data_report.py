"""What `fest-fast data` says about a file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from textwrap import indent

from ..data.conversations import Transcript, turns_of
from ..data.demos import TOO_LONG, demo_faults, lay_out, writable
from ..data.examples import Example, Reading, problem_key
from ..data.overlap import shared_problems
from ..data.rows import quoted
from ..data.stops import shortened_demos, up_to_stop
from ..data.tokens import Codec
from ..recipe.schema import NO_REWARD, Recipe
from ..verifier.grader import Grader
from .demo_check import check_demos, gold_and_ending

_BAR, _EXCERPT = 40, 1200


@dataclass(frozen=True)
class Measured:
    """The examples that training would use. Lengths are of all, and without a model are in characters."""

    examples: list[Example]
    prompt_lengths: list[int]
    demo_lengths: list[int]
    codec: Codec | None
    counts: list[str]
    has_reward: bool


def measure(reading: Reading, recipe: Recipe, codec: Codec | None, grader: Callable[[], Grader]) -> Measured:
    examples, left_out = reading.examples, f"left out {reading.unanswered:,} rows with no answer"
    refused: list[str] = []
    if codec is None:
        prompts = [len(str(e.problem)) for e in examples]
        demos = [len(str(turns_of(e.demo))) for e in examples]
    else:
        longest_prompt, longest_demo = recipe.data.max_prompt_tokens, recipe.rollout.max_tokens
        examples, refused = writable(examples, codec, "the file")
        rows, examples = len(examples), [e for e in examples if codec.may_fit(e.problem, longest_prompt)]
        prompts = [len(ids) for ids in codec.each_prompt_ids([e.problem for e in examples])]
        fitting = [e for e, length in zip(examples, prompts, strict=True) if length <= longest_prompt]
        examples, demos, unfit = [], [], Counter[str]()
        for example in fitting:
            demo, fault = lay_out(example, recipe, codec) if example.demo else (None, "")
            demos.append(len(demo.response) if demo else (longest_demo + 1) * (fault == TOO_LONG))
            examples.append(replace(example, demo="") if fault else example)
            unfit[fault] += 1
        left_out += (
            f" and {rows - len(fitting):,} with a prompt over {longest_prompt:,} "
            f"tokens; passed over {unfit.pop(TOO_LONG, 0):,} demos over {longest_demo:,} tokens"
        )
        refused += [f"passed over {count:,} demos {fault}" for fault, count in unfit.items() if fault]
    faults = demo_faults(examples, recipe, grader, codec)
    notes = [
        f"passed over {count:,} demos {fault}, such as {gold_and_ending(examples[faults.index(fault)])}"
        for fault, count in Counter(filter(None, faults)).items()
    ]
    examples = [replace(e, demo="") if fault else e for e, fault in zip(examples, faults, strict=True)]
    notes += shortened_demos((e.demo for e in examples), stop := recipe.rollout.stop)
    if stop and codec is None:
        examples = [
            e if isinstance(e.demo, Transcript) else replace(e, demo=up_to_stop(e.demo, stop))
            for e in examples
        ]
    count = f"{len(examples):,} examples, {sum(bool(e.demo) for e in examples):,} with a demo; {left_out}"
    counts = [count, *reading.notes, *refused, *notes]
    return Measured(
        examples, prompts, [n for n in demos if n], codec, counts, recipe.reward.function != NO_REWARD
    )


def report(
    reading: Reading, measured: Measured, overlaps: dict[str, str], grader: Callable[[], Grader]
) -> Iterator[str]:
    """Line by line, so that the slow part, which is last, holds up nothing."""
    examples, unit = measured.examples, "tokens" if measured.codec else "characters"
    yield from measured.counts
    yield from _section("Columns", _columns(reading))
    if benchmarks := Counter(example.benchmark for example in examples if example.benchmark):
        yield from _section("Benchmarks", [f"{n:>9,}  {name}" for name, n in benchmarks.most_common(20)])
    if examples:
        yield from _sample(next((e for e in examples if e.demo), examples[0]), measured.codec)
    yield from _section(f"Prompt lengths, in {unit}", _histogram(measured.prompt_lengths))
    yield from _section(f"Demo lengths, in {unit}", _histogram(measured.demo_lengths))
    yield from _section("Repeats", _repeats(examples))
    for name, line in overlaps.items():
        yield from _section(f"Overlap with {name}", [line])
    worked = [e for e in examples if e.demo and measured.has_reward]
    yield from _section("Verifier", check_demos(worked, grader, measured.codec))


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", title, *(indent(line, "  ") for line in lines)] if lines else []


def _columns(reading: Reading) -> list[str]:
    lines = [f"{part:<10} {names}" for part, names in reading.columns.items()]
    return [*lines, f"(the file has: {', '.join(reading.headings)[:300]})"]


def _sample(example: Example, codec: Codec | None) -> list[str]:
    prompt, demo, marks = _excerpt(str(example.problem)), _excerpt(str(turns_of(example.demo))), ""
    if codec and example.demo:
        trace = codec.demo_trace(example.problem, example.demo)
        prompt, demo = codec.decode(trace.prompt), ""
        mask = trace.response_mask
        for is_trained, run in groupby(zip(mask, trace.response, strict=True), lambda pair: pair[0]):
            text = _excerpt(codec.decode([token for _, token in run]))
            demo += f"⟦{text}⟧" if is_trained and 0 in mask else text
        marks = ", of which ⟦this⟧ is trained on" * (0 in mask)
    elif codec:
        prompt = codec.decode(codec.prompt_ids([example.problem])[0])
    return [
        *_section("A prompt" + (", as the model sees it" if codec else ""), [prompt]),
        *_section("Its answer", [_excerpt(example.answer)]),
        *_section("Its demo" + marks, [demo] if demo else []),
        *_section("The prompt ends with", [repr(prompt[-40:])] if codec else []),
    ]


def _excerpt(text: str) -> str:
    if len(text) <= 2 * _EXCERPT:
        return text
    return f"{text[:_EXCERPT]}\n[... {len(text) - 2 * _EXCERPT:,} characters ...]\n{text[-_EXCERPT:]}"


def _histogram(lengths: list[int]) -> list[str]:
    """Each bin ends at a power of two, as the limits do."""
    if not lengths:
        return []
    bins, ordered = Counter((length - 1).bit_length() for length in lengths), sorted(lengths)
    lines = [f"shortest {ordered[0]:,}, median {ordered[len(ordered) // 2]:,}, longest {ordered[-1]:,}"]
    for power in range(min(bins), max(bins) + 1):
        bar = "#" * -(-_BAR * bins[power] // max(bins.values()))
        lines.append(f"up to {2**power:>7,} {bins[power]:>9,} {bar}".rstrip())
    return lines


def _repeats(examples: list[Example]) -> list[str]:
    answers = defaultdict(set)
    for example in examples:
        answers[problem_key(example.problem)].add(example.answer)
    lines = [
        f"{len(answers):,} distinct problems; {len(examples) - len(answers):,} rows repeat an earlier one"
    ]
    if disputed := [problem for problem, given in answers.items() if len(given) > 1]:
        lines.append(f"{len(disputed):,} have more than one answer, such as {quoted(disputed[0])}")
    return lines


def overlap(files: list[Reading], others: list[Example]) -> str:
    theirs = {problem_key(example.problem) for example in others}
    shared = set(map(problem_key, shared_problems(others, (file.examples for file in files))))
    such = (
        f", such as {quoted(min(shared))}: with it in eval.files, training leaves them out" if shared else ""
    )
    return f"{len(shared):,} of its {len(theirs):,} problems are also here{such}"
