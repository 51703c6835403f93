"""How a reward function is called, and what its result means. Its signature decides."""

import inspect
import math
import pickle
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from ..records import Response

Score = tuple[float, dict[str, float]]  # the reward, and its named parts


class Attempt(NamedTuple):
    """All that a function can be told of one response."""

    response: str
    answer: str
    row: bytes = b""  # pickled, so that it can be hashed, and each call gets a copy of its own
    prompt: str = ""
    response_ids: tuple[int, ...] = ()
    cut_off: bool = False
    messages: bytes = b""  # these two are pickled too
    environment: bytes = b""

    @classmethod
    def of(cls, response: Response, wants: Container[str]) -> "Attempt":
        """With only what the function wants, so that responses which are equal in that are graded once."""
        text, gold, prompt, ids, cut_off, dialogue = response
        known = dict[str, Any](row=gold.row, prompt=prompt, response_ids=tuple(ids), cut_off=cut_off)
        if dialogue:
            known |= {"messages": pickle.dumps(dialogue.messages), "environment": dialogue.environment}
        return cls(text, gold.answer, **{name: value for name, value in known.items() if name in wants})

    def arguments(self) -> dict[str, Any]:
        absent: dict[str, Any] = {
            "row": {},
            "messages": [{"role": "assistant", "content": self.response}],
            "environment": None,
        }
        loaded = {name: pickle.loads(x) for name in absent if (x := getattr(self, name))}
        return self._asdict() | absent | loaded | {"response_ids": list(self.response_ids)}


Job = tuple[Attempt, ...]  # one, or for a batched function all the responses to a prompt
OPTIONAL = Attempt._fields[2:]


class Convention:
    """Ours: function(response, answer), and whichever of the rest it names."""

    batched, reward_key = False, "reward"

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self._parameters = function, _parameters(function)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.wants = self._wants()

    def start(self, job: Job) -> tuple[Any, Callable[[Any], list[Score]]]:
        """Calls it. Returns the result, which may need awaiting, and what makes scores of that."""
        return self._call(job[0].arguments()), lambda result: [self._score(result)]

    def _wants(self) -> list[str]:
        first_two = [each for each in self._parameters[:2] if each.kind <= each.POSITIONAL_OR_KEYWORD]
        others = self._parameters[len(first_two) :]
        for each in others:
            if _is_required(each) and each.name not in OPTIONAL:
                raise TypeError(
                    f"it needs {each.name!r}, but a function gets the response and the answer, and then "
                    f"those that it names of {', '.join(OPTIONAL)}"
                )
        return [each.name for each in others if each.name in OPTIONAL]

    def _call(self, given: dict[str, Any]) -> Any:
        return self.function(given["response"], given["answer"], **{name: given[name] for name in self.wants})

    def _accepted(self, keywords: dict[str, Any]) -> dict[str, Any]:
        if any(each.kind is each.VAR_KEYWORD for each in self._parameters):
            return keywords
        return {each.name: keywords[each.name] for each in self._parameters if each.name in keywords}

    def _score(self, result: Any) -> Score:
        parts = {}
        if isinstance(result, Mapping):
            if (key := self.reward_key if self.reward_key in result else "reward") not in result:
                raise ValueError(f"the result has no {self.reward_key!r}, only {list(result)}")
            parts = _numbers({name: value for name, value in result.items() if name != key})
            result = result[key]
        if result is None:
            raise TypeError("the function returned None, not a number")
        if not math.isfinite(reward := float(result)):
            raise ValueError(f"the reward is {reward}")
        return reward, parts


class Verl(Convention):
    """compute_score(data_source, solution_str, ground_truth, extra_info)."""

    reward_key = "score"

    def _wants(self) -> list[str]:
        return ["row"]

    def _call(self, given: dict[str, Any]) -> Any:
        row, nested = given["row"], given["row"].get("reward_model")
        keywords = {
            "data_source": row.get("data_source", ""),
            "solution_str": given["response"],
            "ground_truth": (nested if isinstance(nested, dict) else row).get(
                "ground_truth", given["answer"]
            ),
            "extra_info": row.get("extra_info") or {},
        }
        return self.function(**self._accepted(keywords))


class Trl(Convention):
    """function(prompts, completions, completion_ids, **columns), with a list in each."""

    batched = True

    def start(self, job: Job) -> tuple[Any, Callable[[Any], list[Score]]]:
        given, logged = [attempt.arguments() for attempt in job], defaultdict[int, dict[str, Any]](dict)
        rows = [each["row"] for each in given]
        prompts = [each["row"].get("prompt") or each["prompt"] for each in given]
        completions: list[Any] = [each["response"] for each in given]
        if isinstance(prompts[0], list):
            completions = [each["messages"] for each in given]

        def log_extra(column: str, values: list[Any]) -> None:
            for place, value in enumerate(values):
                logged[place][column] = value

        def scores(rewards: Any) -> list[Score]:
            if len(rewards) != len(job):
                raise ValueError(f"the function returned {len(rewards)} rewards for {len(job)} completions")
            # TRL leaves None out of its sum over functions.
            numbers = [self._score(0 if reward is None else reward)[0] for reward in rewards]
            return [(number, _numbers(logged[place])) for place, number in enumerate(numbers)]

        columns = [name for name in rows[0] if name not in ("prompt", "completion")]
        keywords = {name: [row[name] for row in rows] for name in columns} | {
            "prompts": prompts,
            "completions": completions,
            "completion_ids": [each["response_ids"] for each in given],
            "environments": [each["environment"] for each in given],
            "trainer_state": None,
            "log_extra": log_extra,
            "log_metric": lambda name, value: log_extra(name, [value] * len(job)),
        }
        return self.function(**self._accepted(keywords)), scores

    def _wants(self) -> list[str]:
        names_them = any(each.name == "environments" for each in self._parameters)
        return ["row", "prompt", "response_ids", "messages"] + ["environment"] * names_them


def convention_of(function: Callable[..., Any]) -> Convention:
    """Our first two may have any names, even "solution_str" or "completions": those alone decide nothing."""
    parameters = _parameters(function)
    names = [each.name for each in parameters]
    required = [each for each in parameters if _is_required(each)]
    needs_extra = any(each.name == "extra_info" for each in required)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    hides_the_source = takes_any and "ground_truth" in names and set(names).isdisjoint(OPTIONAL)
    takes_verls = "data_source" in names or needs_extra or hides_the_source
    if "solution_str" in names and (names[0] != "solution_str" or takes_verls):
        return Verl(function)
    if "completions" in names and (names[0] != "completions" or takes_any or len(names) == 1):
        return Trl(function)
    return Convention(function)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # compiled code may have no signature
        return []
    settled = function.keywords if isinstance(function, partial) else {}
    return [each for each in parameters if each.name not in settled]


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def _numbers(values: Mapping[Any, Any]) -> dict[str, float]:
    """The finite ones. `item` is for the scalars of numpy and torch."""
    plain = {name: x.item() if getattr(x, "ndim", None) == 0 else x for name, x in values.items()}
    return {str(name): float(x) for name, x in plain.items() if isinstance(x, Real) and math.isfinite(x)}
