"""A teacher or a student on our own engines, started as for an evaluation."""

from collections.abc import Callable

from ..distributed.ranks import Ranks
from ..evaluation.request import Request
from ..evaluation.suite import Problem, Suite
from ..plan.auto import resolve_to_evaluate
from ..plan.devices import explaining_lack_of_memory, present
from ..records import Rollout
from ..redaction import without_home
from ..rollout.loop import GroupRequest, SamplingLoop, engine_seed
from .collection import Collection

_VLLM_PIECE = 1024  # responses at once


class Local:
    def __init__(self, request: Request, ranks: Ranks) -> None:
        self._request, self._ranks = request, ranks
        self._config, self.codec = request.open_codec()
        about = request.about(request.recipe)
        self.about = {"teacher": without_home(about["model"]), "weights": about["weights"]}

    def teach(self, work: Collection) -> None:
        def judge(problem: str, group: list[Rollout]) -> None:
            prompt, ids = group[0].prompt, group[0].response
            text = self.codec.response_text(ids, self.codec.thinks_in_special_tokens)
            opening = "<think>\n" * self.codec.decode(prompt[-8:]).rstrip().endswith("<think>")
            work.judge(work.record(problem, opening + text, group[0].cut_off, len(prompt), len(ids)))

        self._sample(work, lambda most: work.take(min(2 * work.needed, most)), judge)

    def screen(self, work: Collection) -> None:
        """Until twice as many as are needed are unsolved, since the two models take turns on the GPU."""

        def judge(problem: str, group: list[Rollout]) -> None:
            golds = [work.examples[problem]] * len(group)
            work.screened(problem, work.grader.grade_rollouts(self.codec, golds, group))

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
        problems = [Problem("", key, work.examples[key], prompt) for key, prompt in prompts.items()]
        suite = Suite.of(problems, [], recipe, self._config)
        opening = self._request.open_engine(recipe, ranks, self._config, suite.longest, work.journal.folder)
        with explaining_lack_of_memory("lower --rollout.batch_size"), opening as engine:
            work.console.summarise(*suite.summary, *engine.summary)
            loop, sampling = SamplingLoop(engine, self.codec.stop_ids, ranks), suite.sampling
            while asked := take(suite.problems_at_once(_VLLM_PIECE)):
                seed = engine_seed(recipe.seed, sum(map(len, work.journal.entries.values())))
                requests = [GroupRequest(prompts[key]) for key in asked]
                loop.sample(requests, seed, sampling, suite.top_p, lambda n, group: judge(asked[n], group))
