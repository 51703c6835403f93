"""Chooses what a run trains on: the problems that fit, and the shots."""

import hashlib
import json
import pickle
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from ..errors import InputError
from ..recipe.schema import DataSettings, Recipe, Sources
from ..records import Prompt, Trace
from ..verifier.grader import Grader
from .conversations import Conversation
from .demos import TOO_LONG, demo_faults, lay_out, writable
from .examples import Example, Reading, joined, problem_key, read_for, require_named
from .overlap import shared_problems
from .prompt_table import PromptTable, demo_mask
from .sources import each_source, may_be_gone, source_name
from .stops import shortened_demos
from .tokens import Codec

_SHOTS = 2  # keeps these random numbers apart from the streams'
STORED = ("summary", "fingerprint", "files", "sizes", "kept_out")  # of a `Selection`, beside its prompts
_EVALUATED = "that are also in eval.files"


class AllEvaluated(InputError):
    """Without the evaluation's problems, too little is left to train on."""


@dataclass(frozen=True)
class Selection:
    """What a run trains on."""

    problems: Sequence[Prompt]
    demos: list[Prompt]
    summary: list[str]
    # Hashes of both ("data"), of the "demos", and of the files' rows and the tokenizer ("sources").
    fingerprint: dict[str, str]
    files: list[str]  # as the recipe names them
    has_every_row: bool = False  # among the problems
    sizes: dict[str, int] = field(default_factory=dict)  # the problems of each entry, if there are several
    kept_out: Sequence[str] = ()  # the `problem_key` of each row that is left to an evaluation

    def about(self) -> dict[str, Any]:
        lasting = [line for line in self.summary if not line.startswith("warning:")]
        return {name: getattr(self, name) for name in STORED} | {"summary": lasting}


def _fingerprint(prompts: Iterable[Prompt]) -> str:
    digest = hashlib.sha256()
    for prompt in prompts:
        digest.update(json.dumps([prompt.ids, prompt.answer, prompt.demo and prompt.demo.response]).encode())
        digest.update(demo_mask(prompt))
        if prompt.row:  # equal rows may pickle differently
            digest.update(ascii(pickle.loads(prompt.row)).encode())
    return digest.hexdigest()


NO_DEMOS = _fingerprint(())


def select(
    recipe: Recipe,
    codec: Codec,
    grader: Grader,
    uses_demos: bool,
    uses_problems: bool = True,
    benchmarks: Sequence[Sequence[Example]] = (),
    own: Selection | None = None,
    kept_out: Collection[str] = (),
) -> Selection:
    """Without the `benchmarks` or those `kept_out`. A run's `own` stands, unless its rows have changed."""
    data, rollout = recipe.data, recipe.rollout
    sources = [data.problems] * uses_problems + [data.demos] * uses_demos
    names = list(map(_shown, sources))
    try:
        paths = {each: each_source(each) for each in sources}
        if not all(paths.values()):
            raise InputError("data.problems names no source")
        files = {x: read_for(recipe, x, grader.reads_rows) for x in dict.fromkeys(chain(*paths.values()))}
    except InputError as error:
        if not own or own.files != names or not all(map(may_be_gone, sources)):
            raise
        return replace(
            own, summary=[*own.summary, f"warning: the run goes on with its own copy of the data: {error}"]
        )
    readings = {_shown(each): joined([files[path] for path in paths[each]]) for each in paths}
    read = json.dumps([codec.identity(), *(readings[name].digest for name in names)])
    rows = hashlib.sha256(read.encode()).hexdigest()
    if own and own.fingerprint["sources"] == rows:
        return replace(own, files=names)
    evaluated = set[Conversation]().union(
        *(shared_problems(file.examples, benchmarks) for file in files.values())
    )
    for file in files.values() if kept_out else ():
        evaluated.update(x.problem for x in file.examples if problem_key(x.problem) in kept_out)
    # A name may be meant for the file that this method leaves unread.
    if paths.keys() >= {data.problems, data.demos or data.problems}:
        require_named(readings, data, ["problem", "answer"])
    problems, summary, sizes = PromptTable(()), [], dict[str, int]()
    demos: list[Prompt] = []
    if uses_demos:
        require_named({_shown(data.demos): readings[_shown(data.demos)]}, data, ["demo"])
    if uses_problems:
        reading = readings[_shown(data.problems)]
        unseen = [example for example in reading.examples if example.problem not in evaluated]
        seen = len(reading.examples) - len(unseen)
        unseen, refused = writable(unseen, codec, _shown(data.problems))
        problems, sizes = _pack_problems(unseen, data, codec, files)
        summary.append(
            f"{len(problems):,} problems from {_shown(data.problems)}; left out {reading.unanswered:,} "
            f"with no answer and {len(unseen) - len(problems):,} with a prompt over "
            f"{data.max_prompt_tokens:,} tokens" + f", and {seen:,} {_EVALUATED}" * bool(seen)
        )
        summary += refused
    if uses_demos:
        reading = readings[_shown(data.demos)]
        demos, passed_over = _draw_shots(reading, recipe, codec, grader, evaluated)
        distinct = len({tuple(demo.ids) for demo in demos})
        summary += [f"the demos are of only {distinct:,} different prompts"] * (distinct < len(demos))
        summary.append(
            f"{len(demos):,} demos from {_shown(data.demos)}; left out {reading.unanswered:,} rows with "
            f"no answer and passed over {_counts(passed_over)}"
        )
        summary += shortened_demos((example.demo for example in reading.examples), rollout.stop)
    for each in paths:
        reading, name = readings[_shown(each)], _shown(each, source_name)
        if found := [f"{part} from {names}" for part, names in reading.columns.items()]:
            summary.append(f"{name}: {'; '.join([*found, *reading.notes])}")
    fingerprint = {
        "data": _fingerprint(chain(problems, demos)),
        "demos": _fingerprint(demos),
        "sources": rows,
    }
    has_every_row = uses_problems and len(problems) == readings[names[0]].rows
    kept_out = sorted(map(problem_key, evaluated))
    return Selection(problems, demos, summary, fingerprint, names, has_every_row, sizes, kept_out)


def _shown(sources: Sources, name_of: Callable[[str], str] = str) -> str:
    return name_of(sources) if isinstance(sources, str) else ", ".join(map(name_of, sources))


def _counts(passed_over: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in passed_over.items())


def _pack_problems(
    examples: list[Example], data: DataSettings, codec: Codec, files: Mapping[str, Reading]
) -> tuple[PromptTable, dict[str, int]]:
    """And `Selection.sizes`. A file that is in two entries belongs to the first."""
    if not examples:
        raise AllEvaluated(
            f"every problem of {_shown(data.problems)} is also in eval.files, which leaves none to train on: "
            "evaluate on other problems"
        )
    limit = data.max_prompt_tokens
    examples = [example for example in examples if codec.may_fit(example.problem, limit)]
    each = zip(examples, codec.each_prompt_ids([example.problem for example in examples]), strict=True)
    kept, sizes = set[int](), dict[str, int]()

    def fitting() -> Iterator[Prompt]:
        for example, ids in each:
            if len(ids) <= limit:
                kept.add(id(example))
                yield _prompt(example, ids)

    problems = PromptTable(fitting())
    if not problems:
        raise InputError(f"{_shown(data.problems)}: every prompt is over data.max_prompt_tokens ({limit})")
    for place, entry in enumerate(() if isinstance(data.problems, str) else data.problems, 1):
        own, name = {id(x) for path in each_source(entry) for x in files[path].examples}, source_name(entry)
        sizes[name + f"_{place}" * (name in sizes)], kept = len(own & kept), kept - own
    return problems, sizes if len(sizes) > 1 else {}


def _draw_shots(
    reading: Reading, recipe: Recipe, codec: Codec, grader: Grader, evaluated: Collection[Conversation]
) -> tuple[list[Prompt], Counter[str]]:
    """Uniformly among the demos that will do. Also counts, by fault, those that came up and would not."""
    data, longest, path = recipe.data, recipe.rollout.max_tokens, _shown(recipe.data.demos)
    worked = [example for example in reading.examples if example.demo]
    marked = "".join(f" ({note})" for note in reading.notes if note.startswith("passed over"))
    if not worked:
        raise InputError(
            f'{path} has no demos{marked}, which the method needs: give rows a "demo", set '
            "data.demo_column, or set data.demos to a file that has them"
        )
    wanted = len(worked) if data.shots == "all" else data.shots
    order = (worked[index] for index in np.random.default_rng([recipe.seed, _SHOTS]).permutation(len(worked)))
    shots, passed_over = list[Prompt](), Counter({TOO_LONG: 0})
    while drawn := list(islice(order, wanted - len(shots))):  # so that no more are graded than need be
        fitting = []
        for example in drawn:
            demo, fault = (
                (None, _EVALUATED) if example.problem in evaluated else lay_out(example, recipe, codec)
            )
            if demo and not fault:
                fitting.append((example, _prompt(example, demo.prompt, demo)))
            else:
                passed_over[fault] += 1
        faults = demo_faults([example for example, _ in fitting], recipe, lambda: grader, codec)
        shots += [shot for (_, shot), fault in zip(fitting, faults, strict=True) if not fault]
        passed_over.update(filter(None, faults))
    if not shots or data.shots not in ("all", len(shots)):
        too_long = passed_over.pop(TOO_LONG)
        limits = f"rollout.max_tokens ({longest}) or data.max_prompt_tokens"
        more = f" that fit; {too_long} more are over {limits}" * bool(too_long)
        more += f"; passed over {_counts(passed_over)}" * bool(passed_over)
        error = AllEvaluated if passed_over[_EVALUATED] else InputError
        raise error(f"data.shots is {data.shots}, but {path} has only {len(shots)} demos{more}{marked}")
    return shots, passed_over


def _prompt(example: Example, ids: list[int], demo: Trace | None = None) -> Prompt:
    return Prompt(
        ids, example.answer, demo, example.choices, example.row, example.full_answer, example.question
    )
