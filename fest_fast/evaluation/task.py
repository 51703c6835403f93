"""The start-up that training and evaluation share: from a recipe as it was asked, to all but the weights."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ..data.tokens import Codec
from ..errors import InputError
from ..own_code import portable
from ..plan.auto import resolve, resolve_to_evaluate
from ..plan.devices import Device
from ..recipe.schema import NO_REWARD, Recipe
from ..rollout.responder import Responder
from ..verifier.grader import Grader, resolve_grading
from .suite import Suite, read_problems


@dataclass(frozen=True)
class Task:
    recipe: Recipe  # settled
    config: Any
    codec: Codec
    grader: Grader
    suite: Suite | None
    responder: Responder | None

    @classmethod
    def of(
        cls,
        asked: Recipe,
        config: Any,
        codec: Codec,
        device: Device,
        stack: ExitStack,
        trains: bool = True,
        named_parts: Sequence[str] = (),
    ) -> "Task":
        """The benchmarks are read before the rest is settled, since their prompts take up positions."""
        asked = resolve_grading(asked)
        if asked.eval.files and asked.reward.function == NO_REWARD:
            raise InputError(f'an evaluation needs a reward, and reward.function is "{NO_REWARD}": name one')
        grader = stack.enter_context(Grader(asked.reward, bool(asked.rollout.environment)))
        if grader.reads_environment and not asked.rollout.environment:
            raise InputError("the reward function names `environment`, but rollout.environment is not set")
        responder = (
            Responder(asked.rollout, codec, grader.reads_environment) if codec.has_many_turns else None
        )
        problems, summary = read_problems(asked, codec, named_parts, grader.reads_rows)
        if trains:
            recipe = resolve(asked, config, device)
        else:
            recipe = resolve_to_evaluate(asked, config, device, max(len(each.prompt) for each in problems))
        template = codec.tokenizer.chat_template if recipe.data.has_template_file else ""
        suite = Suite.of(problems, summary, recipe, config, template) if problems else None
        reward = recipe.reward
        if suite and grader.code:
            suite.about["reward_code"] = grader.code
        if suite and responder:
            suite.about.update(tool_code=responder.code, tool_timeout=asked.rollout.timeout)
            if grader.reads_environment:  # none is stored, so another reward needs other responses
                name = portable(reward.function)
                suite.about["live_reward"] = [name, grader.code, reward.right_at, reward.timeout]
        return cls(recipe, config, codec, grader, suite, responder)

    def held_out(self) -> set[str]:
        """The ids of the problems that it is evaluated on."""
        return {problem.id for problem in self.suite.problems} if self.suite else set()
