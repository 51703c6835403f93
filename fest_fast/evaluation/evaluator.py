"""Samples and grades a suite, a piece at a time, into a folder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..data.cells import chat_column
from ..data.tokens import Codec
from ..distributed.ranks import Ranks
from ..distributed.signals import Stop
from ..errors import InputError
from ..records import Verdict
from ..redaction import without_message
from ..rollout.engine import Engine, Request, engine_seed, sample_in_order
from ..verifier.advice import failures
from ..verifier.grader import Grader
from .folder import EvalFolder, Rows
from .suite import Problem, Suite

_VLLM_PIECE = 4096  # responses: each call ends by waiting for its longest, so calls should be few
_EVALUATION = 1  # keeps these seeds apart from training's


@dataclass
class Evaluator:
    suite: Suite
    ranks: Ranks
    stop: Stop
    codec: Codec
    engine: Engine
    grading: "RowGrading"

    def run(self, folder: EvalFolder, progress: Callable[[int], None] = lambda done: None) -> dict[str, Any]:
        """Goes on from what the folder holds, and returns the results."""
        problems, sampling, ranks = self.suite.problems, self.suite.sampling, self.ranks
        responses = _VLLM_PIECE if sampling.engine == "vllm" else int(sampling.batch_size)
        piece = max(responses // sampling.group_size, 1) * ranks.count
        with ranks.failing_together():
            done = folder.begin(problems, piece) if folder.writes else 0
        for start in range(ranks.gather(done)[0], len(problems), piece):
            progress(start)
            seed = engine_seed(self.suite.about["seed"], start, ranks.rank, _EVALUATION)
            asked = problems[start : start + piece]
            shares = ranks.gather(
                self.stop.unless_asked(partial(self._answer, asked[ranks.rank :: ranks.count], seed))
            )
            groups = [shares[place % ranks.count][place // ranks.count] for place in range(len(asked))]
            with ranks.failing_together():
                folder.append([row for group in groups for row in group])
        progress(len(problems))
        with ranks.failing_together():
            results = folder.finish() if folder.writes else {}
        return ranks.gather(results)[0]

    def _answer(self, problems: list[Problem], seed: int) -> list[list[dict[str, Any]]]:
        requests = [Request(problem.prompt) for problem in problems]
        groups = sample_in_order(self.engine, requests, seed, self.suite.sampling, self.suite.top_p)
        each = [(p, n, x.ids) for p, group in zip(problems, groups, strict=True) for n, x in enumerate(group)]
        rows = [
            {
                "benchmark": problem.benchmark,
                "problem_id": problem.id,
                "sample": number,
                "problem": problem.example.problem,
                **chat_column(problem.example.problem),
                "answer": problem.example.full_answer or problem.example.answer,
                "tokens": len(ids),
                "cut_off": not self.codec.stop_ids.ended(ids),
                "response_ids": ids,
            }
            for problem, number, ids in each
        ]
        graded = iter(self.grading(rows))
        return [[next(graded) for _ in group] for group in groups]


class RowGrading:
    """Gives rows their text and verdict, whether they are new or stored."""

    def __init__(self, suite: Suite, codec: Codec, grader: Grader) -> None:
        self._problems = {(problem.benchmark, problem.id): problem for problem in suite.problems}
        self._codec, self._grader = codec, grader
        self.failure = ""  # in full, for the terminal alone

    def __call__(self, rows: Rows) -> Rows:
        asked = [self._problems[row["benchmark"], row["problem_id"]] for row in rows]
        golds, prompts = [problem.example for problem in asked], [problem.prompt for problem in asked]
        cut_offs, grader = [row["cut_off"] for row in rows], self._grader
        if all("response_ids" in row for row in rows):
            ids = [row["response_ids"] for row in rows]
            texts, verdicts = grader.grade_ids(self._codec, golds, prompts, ids, cut_offs)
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


def _cells(text: str, verdict: Verdict) -> dict[str, Any]:
    cells = {"response": text, "reward": verdict.reward, "correct": verdict.correct}
    optional = {"parts": verdict.parts, "failure": without_message(verdict.reason)}
    return cells | {"decided_by": verdict.decided_by} | {key: x for key, x in optional.items() if x}
