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
from ..rollout.engine import Engine, Request, engine_seed, sample_in_order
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
    grader: Grader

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
        cut_offs = [not self.codec.stop_ids.ended(ids) for _, _, ids in each]
        texts, verdicts = self.grader.grade_ids(
            self.codec,
            [problem.example for problem, _, _ in each],
            [problem.prompt for problem, _, _ in each],
            [ids for _, _, ids in each],
            cut_offs,
        )
        rows = (
            {
                "benchmark": problem.benchmark,
                "problem_id": problem.id,
                "sample": number,
                "problem": problem.example.problem,
                **chat_column(problem.example.problem),
                "answer": problem.example.full_answer or problem.example.answer,
                "response": text,
                "tokens": len(ids),
                "cut_off": cut_off,
                **_verdict_cells(verdict),
            }
            for (problem, number, ids), text, verdict, cut_off in zip(
                each, texts, verdicts, cut_offs, strict=True
            )
        )
        return [[next(rows) for _ in group] for group in groups]


def graded_again(suite: Suite, codec: Codec, grader: Grader, rows: Rows) -> Rows:
    """Stored rows, with the verdicts that sampling them now would give."""
    if "response_ids" in grader.wants:
        raise InputError(
            "this reward asks for response_ids, which an evaluation does not keep: pass a new --out"
        )
    problems = {(problem.benchmark, problem.id): problem for problem in suite.problems}
    asked = [problems[row["benchmark"], row["problem_id"]] for row in rows]
    verdicts = grader.grade(
        [row["response"] for row in rows],
        [problem.example for problem in asked],
        prompts=grader.shown_prompts(codec, [problem.prompt for problem in asked]),
        cut_offs=[row["cut_off"] for row in rows],
    )
    kept = ({key: cell for key, cell in row.items() if key not in ("parts", "failure")} for row in rows)
    return [row | _verdict_cells(verdict) for row, verdict in zip(kept, verdicts, strict=True)]


def _verdict_cells(verdict: Verdict) -> dict[str, Any]:
    cells = {"reward": verdict.reward, "correct": verdict.correct, "decided_by": verdict.decided_by}
    return cells | {key: x for key, x in {"parts": verdict.parts, "failure": verdict.reason}.items() if x}
