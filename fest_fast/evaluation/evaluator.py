"""Samples and grades a suite, a piece at a time, into a folder."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from ..distributed.signals import Stop
from ..errors import InputError, RunError
from ..records import Dialogue, Rollout, Trace, Verdict, stored_dialogue
from ..redaction import without_message
from ..rollout.loop import GroupRequest, SamplingLoop, engine_seed
from ..verifier.advice import environment_failure, failures
from .folder import EvalFolder, Rows
from .suite import Problem, Suite
from .task import Task

_VLLM_PIECE = 4096  # responses: each call ends by waiting for its longest, so calls should be few
_FEWEST_JUDGED = 16  # problems, before failures are put down to the environment and not to their rows
_EVALUATION = 1  # keeps these seeds apart from training's


class Evaluator:
    def __init__(self, task: Task, suite: Suite) -> None:
        self.suite, self._codec, self._grader = suite, task.codec, task.grader
        self._problems = {(problem.benchmark, problem.id): problem for problem in suite.problems}
        self.failure = ""  # of the grader, in full, for the terminal alone

    def run(
        self,
        folder: EvalFolder,
        loop: SamplingLoop,
        stop: Stop,
        progress: Callable[[int], None] = lambda done: None,
    ) -> dict[str, Any]:
        """Goes on from what the folder holds, and returns the results. The ranks are `failing_together`."""
        problems, sampling, ranks = self.suite.problems, self.suite.sampling, stop.ranks
        responses = _VLLM_PIECE if sampling.engine == "vllm" else sampling.batch_size
        piece = max(responses // sampling.group_size, 1) * ranks.count
        reasons: list[str] = []  # why each rollout's environment failed, if it did
        unstored: Rows = []  # while most have failed, so that a retry is afresh
        for start in range(ranks.on_first(partial(folder.begin, problems, piece)), len(problems), piece):
            progress(start)
            seed = engine_seed(self.suite.about["seed"], start, ranks.rank, _EVALUATION)
            asked = problems[start : start + piece]
            answer = partial(self._answer, loop, asked[ranks.rank :: ranks.count], seed)
            shares, failed = zip(*ranks.gather(stop.unless_asked(answer)), strict=True)
            reasons += chain(*failed)
            groups = [shares[place % ranks.count][place // ranks.count] for place in range(len(asked))]
            unstored += (row for group in groups for row in group)
            if not (message := environment_failure(reasons, 0.5)):
                ranks.on_first(partial(folder.append, unstored))
                unstored = []
            elif len(reasons) >= _FEWEST_JUDGED * sampling.group_size or start + piece >= len(problems):
                ranks.leave_together(RunError(message))
        progress(len(problems))
        return ranks.on_first(folder.finish)

    def _answer(self, loop: SamplingLoop, problems: list[Problem], seed: int) -> tuple[list[Rows], list[str]]:
        """With each rollout's failure of its environment."""
        requests = [GroupRequest(problem.prompt, row=problem.example.row) for problem in problems]
        groups = loop.sample(requests, seed, self.suite.sampling, self.suite.top_p)
        each = [(p, n, x) for p, group in zip(problems, groups, strict=True) for n, x in enumerate(group)]
        rows = [
            {
                "benchmark": problem.benchmark,
                "problem_id": problem.id,
                "sample": number,
                **problem.example.problem.cells(),
                "answer": problem.example.full_answer or problem.example.answer,
                "tokens": rollout.token_count,
                "cut_off": rollout.cut_off,
                "response_ids": rollout.response,
                **_dialogue_cells(rollout),
            }
            for problem, number, rollout in each
        ]
        dialogues = [rollout.dialogue for _, _, rollout in each]
        graded = iter(self.graded(rows, dialogues))
        return [[next(graded) for _ in group] for group in groups], [x.failure for x in dialogues if x]

    def graded(self, rows: Rows, dialogues: Sequence[Dialogue | None] = ()) -> Rows:
        """With their text and verdict, whether they are new or stored."""
        dialogues = dialogues or list(map(stored_dialogue, rows))
        asked = [self._problems[row["benchmark"], row["problem_id"]] for row in rows]
        golds, prompts = [problem.example for problem in asked], [problem.prompt for problem in asked]
        cut_offs, grader = [row["cut_off"] for row in rows], self._grader
        if all("response_ids" in row for row in rows):
            ids = [Trace([], x["response_ids"], bytes(x.get("response_mask", ()))).last_turn() for x in rows]
            texts, verdicts = grader.grade_ids(self._codec, golds, prompts, ids, cut_offs, dialogues)
        elif "response_ids" in grader.wants:
            raise InputError(
                "this reward asks for response_ids, which these responses lack: pass a new --out"
            )
        else:
            texts, shown = [row["response"] for row in rows], grader.shown_prompts(self._codec, prompts)
            verdicts = grader.grade(texts, golds, prompts=shown, cut_offs=cut_offs)
        self.failure = failures(verdicts)[1] or self.failure
        kept = ({key: cell for key, cell in row.items() if key not in ("parts", "failure")} for row in rows)
        return [row | _cells(text, verdict) for row, text, verdict in zip(kept, texts, verdicts, strict=True)]


def _dialogue_cells(rollout: Rollout) -> dict[str, Any]:
    """A row's "messages" are its prompt's."""
    if not rollout.dialogue:
        return {}
    return {"response_mask": list(rollout.response_mask), "dialogue": rollout.dialogue.messages}


def _cells(text: str, verdict: Verdict) -> dict[str, Any]:
    cells = {"response": text, "reward": verdict.reward, "correct": verdict.correct}
    optional = {"parts": verdict.parts, "failure": without_message(verdict.reason)}
    return cells | {"decided_by": verdict.decided_by} | {key: x for key, x in optional.items() if x}
