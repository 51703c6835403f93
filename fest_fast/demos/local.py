"""A teacher or a student on our own engines, started as for an evaluation."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch

from ..distributed.ranks import Ranks
from ..evaluation.request import Request
from ..evaluation.suite import Problem, Suite
from ..model.loading import adapters_base, load_config
from ..plan.auto import resolve_to_evaluate
from ..plan.devices import explaining_lack_of_memory, present
from ..records import Rollout
from ..redaction import without_home
from ..rollout.loop import GroupRequest, SamplingLoop, engine_seed
from ..rollout.opening import open_engine
from ..run.atomic import remove
from ..run.base import open_codec
from ..run.export import write_merged, write_model
from .collection import Collection

_VLLM_PIECE = 1024  # responses at once


class Local:
    def __init__(self, request: Request, ranks: Ranks) -> None:
        self._request, self._ranks, asked = request, ranks, request.recipe
        self._config, about = load_config(asked.model, to_train=False), request.about(asked)
        self.codec = open_codec(asked.model.path, self._config, asked, request.template_of)
        self.about = {"teacher": without_home(about["model"]), "weights": about["weights"]}

    def teach(self, work: Collection) -> None:
        def judge(problem: str, group: list[Rollout]) -> None:
            prompt, ids = group[0].prompt, group[0].response
            (text,) = self.codec.response_texts([ids], self.codec.thinks_in_special_tokens)
            opening = "<think>\n" * self.codec.decode(prompt[-8:]).rstrip().endswith("<think>")
            work.judge(work.record(problem, opening + text, group[0].cut_off, len(prompt), len(ids)))

        self._sample(work, lambda most: work.take(min(2 * work.needed, most)), judge)

    def screen(self, work: Collection) -> None:
        """Until twice as many as are needed are unsolved, since the two models take turns on the GPU."""

        def judge(problem: str, group: list[Rollout]) -> None:
            ids = [x.prompt for x in group], [x.response for x in group], [x.cut_off for x in group]
            work.screened(
                problem, work.grader.grade_ids(self.codec, [work.examples[problem]] * len(group), *ids)[1]
            )

        self._sample(
            work, lambda most: work.unscreened()[: most * (len(work.waiting) < 2 * work.needed)], judge
        )

    def _sample(
        self, work: Collection, take: Callable[[int], list[str]], judge: Callable[[str, list[Rollout]], None]
    ) -> None:
        each = self.codec.each_prompt_ids([example.problem for example in work.examples.values()])
        prompts, ranks = dict(zip(work.examples, each, strict=True)), self._ranks
        longest = max(map(len, prompts.values()))
        recipe = resolve_to_evaluate(self._request.recipe, self._config, present(ranks.device), longest)
        suite = Suite.of(
            [Problem("", x, work.examples[x], prompts[x]) for x in prompts], [], recipe, self._config
        )
        with ExitStack() as stack, explaining_lack_of_memory("lower --rollout.batch_size"):
            snapshot, path = self._request.snapshot, recipe.model.path
            if snapshot or adapters_base(path):  # the engines load a model's folder
                remove(folder := work.journal.folder / "model")
                stack.callback(remove, folder)
                write = partial(write_model, snapshot) if snapshot else partial(write_merged, path)
                write(folder, getattr(torch, recipe.model.dtype))
                recipe = recipe.changed({"model.path": str(folder)})
            engine = stack.enter_context(open_engine(recipe, ranks, self._config, suite.longest))
            work.console.summarise(*suite.summary, *engine.summary)
            loop, sampling = SamplingLoop(engine, self.codec.stop_ids, ranks), suite.sampling
            responses = _VLLM_PIECE if sampling.engine == "vllm" else sampling.batch_size
            while asked := take(max(responses // sampling.group_size, 1)):
                seed = engine_seed(recipe.seed, sum(map(len, work.journal.entries.values())))
                requests = [GroupRequest(prompts[key]) for key in asked]
                loop.sample(requests, seed, sampling, suite.top_p, lambda n, group: judge(asked[n], group))
