"""Samples and grades a suite, a piece at a time, into a folder."""

import json
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from ..data.prompt_table import NotJson, row_as_json
from ..data.tokens import Codec
from ..distributed.signals import Stop
from ..errors import InputError, RunError
from ..records import Rollout, Verdict, stored_dialogue
from ..redaction import without_message
from ..rollout.loop import GroupRequest, SamplingLoop, engine_seed
from ..run.console import progress_bar
from ..verifier.advice import environment_failure, failures
from .folder import EvalFolder, Rows
from .scores import Results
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
        self, folder: EvalFolder, loop: SamplingLoop, stop: Stop, shows_progress: bool = False
    ) -> Results:
        """Goes on from what the folder holds. The ranks are `failing_together`."""
        problems, sampling, ranks = self.suite.problems, self.suite.sampling, stop.ranks
        piece = self.suite.problems_at_once(_VLLM_PIECE) * ranks.count
        verdicts: list[Verdict] = []
        unstored: Rows = []  # while the environment has failed in most, so that a retry is afresh
        if (done := ranks.on_first(partial(folder.begin, problems, piece))) and shows_progress:
            print(f"  resuming after {done:,} problems", flush=True)
        with progress_bar(done, len(problems), "problems", shows_progress) as bar:
            for start in range(done, len(problems), piece):
                seed = engine_seed(self.suite.about["seed"], start, ranks.rank, _EVALUATION)
                asked = problems[start : start + piece]
                answer = partial(self._answer, loop, asked[ranks.rank :: ranks.count], seed)
                shares, graded = zip(*ranks.gather(stop.unless_asked(answer)), strict=True)
                verdicts += chain(*graded)
                unstored += chain(*(shares[n % ranks.count][n // ranks.count] for n in range(len(asked))))
                if not (message := environment_failure(verdicts, 0.5)):
                    ranks.on_first(partial(folder.append, unstored))
                    unstored = []
                elif len(verdicts) >= _FEWEST_JUDGED * sampling.group_size or start + piece >= len(problems):
                    ranks.leave_together(RunError(message))
                bar.update(len(asked))
        return ranks.on_first(folder.finish)

    def _answer(
        self, loop: SamplingLoop, problems: list[Problem], seed: int
    ) -> tuple[list[Rows], list[Verdict]]:
        requests = [GroupRequest(problem.prompt, row=problem.example.row) for problem in problems]
        groups = loop.sample(requests, seed, self.suite.sampling, self.suite.top_p)
        each = list(zip(problems, groups, strict=True))
        verdicts = self._grade([problem for problem, group in each for _ in group], list(chain(*groups)))
        return [_rows(problem, group, self._codec) for problem, group in each], verdicts

    def grade_stored(self, folder: EvalFolder, beside: bool = False) -> list[str]:
        """As `EvalFolder.grade_again`. Verdicts that needed an environment stand, since none is stored."""
        return [] if self._grader.reads_environment else folder.grade_again(self._graded_again, beside)

    def _graded_again(self, rows: Rows) -> Rows:
        if "response_ids" in self._grader.wants and not all("response_ids" in row for row in rows):
            raise InputError(
                "this reward asks for response_ids, which these responses lack: pass a new --out"
            )
        asked = [self._problems[row["benchmark"], row["problem_id"]] for row in rows]
        self._grade(asked, rollouts := list(map(_stored_rollout, asked, rows)))
        kept = ({key: cell for key, cell in row.items() if key not in ("parts", "failure")} for row in rows)
        return [row | _graded_cells(rollout) for row, rollout in zip(kept, rollouts, strict=True)]

    def _grade(self, problems: list[Problem], rollouts: list[Rollout]) -> list[Verdict]:
        verdicts = self._grader.grade_rollouts(self._codec, [x.example for x in problems], rollouts)
        self.failure = failures(verdicts)[1] or self.failure
        return verdicts


def _rows(problem: Problem, group: list[Rollout], codec: Codec) -> Rows:
    """With all that a reward may be told, so that the file can be graded or trained on by itself."""
    example, place = problem.example, {"benchmark": problem.benchmark, "problem_id": problem.id}
    asked = example.problem.cells() | {"answer": example.full_answer or example.answer}
    asked["rendered_prompt"] = codec.decode(problem.prompt)
    rows = [place | {"sample": n} | asked | _sampled_cells(rollout) for n, rollout in enumerate(group)]
    with suppress(NotJson):
        rows[0] |= {"problem_row": json.loads(row_as_json(example.row))} if example.row else {}
    return rows


def _sampled_cells(rollout: Rollout) -> dict[str, Any]:
    row = {"tokens": rollout.token_count, "cut_off": rollout.cut_off, "response_ids": rollout.response}
    if rollout.dialogue:  # a row's "messages" are its prompt's
        row |= {"response_mask": list(rollout.response_mask), "dialogue": rollout.dialogue.messages}
    return row | _graded_cells(rollout)


def _stored_rollout(problem: Problem, row: dict[str, Any]) -> Rollout:
    trace = problem.prompt, row.get("response_ids", []), bytes(row.get("response_mask", ()))
    return Rollout(*trace, cut_off=row["cut_off"], text=row["response"], dialogue=stored_dialogue(row))


def _graded_cells(rollout: Rollout) -> dict[str, Any]:
    verdict = rollout.verdict
    cells = {"response": rollout.text, "reward": verdict.reward, "correct": verdict.correct}
    optional = {"parts": verdict.parts, "failure": without_message(verdict.reason)}
    return cells | {"decided_by": verdict.decided_by} | {key: x for key, x in optional.items() if x}
