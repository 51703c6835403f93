"""vLLM in the trainer's process. It holds the GPU's spare memory only while it samples."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist

from ..data.stops import Stops
from ..distributed.ranks import Ranks
from ..errors import Diverged, InputError, RunError, first_line
from ..model.weights import Weights
from ..recipe.schema import ModelSettings, RolloutSettings
from .engine import NOT_FINITE, Request, Sample
from .vllm_arguments import explain, speed_arguments
from .vllm_core import Core, reload_weights, replace_corpus
from .vllm_memory import cache_summary, drop_page_cache, model_folder, sharing_arguments
from .vllm_process import keeping_random_state, prepare_environment, torch_threads

_MOST_STOP_IDS = 128
_WITHOUT = 'rollout.engine = "transformers" does without it'


@dataclass
class _Response:
    place: int  # of its group
    seed: int
    limit: int  # tokens
    logprobs: list[float] | None
    ids: list[int] = field(default_factory=list)


class VllmEngine:
    def __init__(
        self,
        model: ModelSettings,
        rollout: RolloutSettings,
        config: Any,
        stop_ids: list[int],
        ranks: Ranks,
        longest: int,
        weights: Weights | None,
        *,
        planned_cache_tokens: int = 0,
        checkpoints: Path | None = None,
    ) -> None:
        """Without the trainer's `weights`, vLLM loads the model's itself and never sleeps."""
        self._weights, self._stop_ids, self._speculates = weights, stop_ids, rollout.speculation > 0
        self._last_call: Callable[[], Any] = lambda: None
        on_gpu = ranks.device.type == "cuda"
        self._files = [model_folder(model.path), *filter(None, [checkpoints])] if on_gpu else []
        drop_page_cache(self._files)
        self._ranks, self._width = ranks, 1 if rollout.tensor_parallel == "auto" else rollout.tensor_parallel
        if ranks.count % self._width:
            raise InputError(
                f"rollout.tensor_parallel is {self._width}, which does not divide {ranks.count} ranks"
            )
        if len(stop_ids) > _MOST_STOP_IDS:
            raise InputError(
                f"the model has {len(stop_ids):,} EOS ids, and vLLM takes {_MOST_STOP_IDS}: {_WITHOUT}"
            )
        if weights:
            weights.make_room()
        arguments = {
            "model": model.path,
            "load_format": "auto" if weights is None else "dummy",  # the policy's come before every use
            "hf_overrides": _overrides_of(config),
            "dtype": model.dtype,
            "max_model_len": longest,
            "skip_tokenizer_init": True,
            "generation_config": "vllm",  # and not the model's top-k, top-p or penalties
            "logprobs_mode": "processed_logprobs",  # after the temperature, as the trainer's are
            "tensor_parallel_size": self._width,
            "distributed_executor_backend": "external_launcher" if ranks.count > 1 else "uni",
            **(sharing_arguments() if on_gpu else {}),
            **speed_arguments(rollout.speculation, rollout.vllm, longest, on_gpu),
        }
        before = torch.cuda.memory_allocated()
        with keeping_random_state(ranks.device), torch_threads(torch.get_num_threads()):
            self._llm = _start(arguments, rollout)
            self._threads = torch.get_num_threads()
        self._core = Core(self._llm)
        self.asleep_bytes = torch.cuda.memory_allocated() - before
        self.summary = cache_summary(self._core.cache_tokens, planned_cache_tokens, longest)
        self.counts: dict[str, int] = {}
        self._sleep()

    def sample(
        self, requests: Sequence[Request], seed: int, settings: RolloutSettings, top_p: float = 1.0
    ) -> Iterator[tuple[int, list[Sample]]]:
        if unfinished := self._last_call():
            unfinished.close()  # or it would put vLLM to sleep whenever it is collected
        self.counts = {"preemptions": 0} | ({"drafts_accepted": 0} if self._speculates else {})
        call = self._while_awake(requests, seed, settings, top_p)
        self._last_call = weakref.ref(call)
        return call

    def close(self) -> None:
        """Now and not when it is collected. vLLM would also destroy the job's process group."""
        if unfinished := self._last_call():
            unfinished.close()
        if self._weights is not None:
            self._weights.make_room()
            try:
                self._llm.collective_rpc("wake_up")  # the worker's own, which also ends a half-made sleep
            except (RuntimeError, MemoryError):
                return  # asleep, it holds no memory, and a shutdown would unmap that a second time
        destroy = dist.destroy_process_group
        with patch.object(dist, "destroy_process_group", lambda group=None: group and destroy(group)):
            self._llm.llm_engine.engine_core.shutdown()

    def _while_awake(
        self, requests: Sequence[Request], seed: int, settings: RolloutSettings, top_p: float
    ) -> Iterator[tuple[int, list[Sample]]]:
        own = range(len(requests))
        if self._width > 1:  # the ranks of one engine must all give it the same requests
            first, place = divmod(self._ranks.rank, self._width)
            shares = self._ranks.gather((requests, seed))[first * self._width :][: self._width]
            requests, seed = [request for share, _ in shares for request in share], shares[0][1]
            own = range(start := sum(len(share) for share, _ in shares[:place]), start + len(own))
        try:
            self._wake()
            self._core.abort_all()  # whatever an abandoned call left
            if self._speculates:
                drafts = [(request.prompt, draft) for request in requests for draft in request.drafts]
                self._llm.collective_rpc(
                    lambda worker: replace_corpus(worker.model_runner.speculator, drafts)
                )
            with torch_threads(self._threads):
                for place, group in self._groups(requests, seed, settings, top_p):
                    if place in own:
                        yield place - own.start, group
            if self._ranks.rank % self._width:  # the engine's first rank reports them
                self.counts = {}
        except BaseException:
            # A checkpoint may follow, and needs the memory. vLLM may have been stopped in mid-round.
            with suppress(Exception):
                self._sleep()
            raise
        self._sleep()

    def _groups(
        self, requests: Sequence[Request], seed: int, settings: RolloutSettings, top_p: float
    ) -> Iterator[tuple[int, list[Sample]]]:
        size, running, stops = settings.group_size, {}, Stops.of(self._stop_ids)

        def submit(name: str, response: _Response, with_logprobs: bool) -> None:
            running[name] = (
                response,
                self._core.add(
                    name,
                    requests[response.place].prompt + response.ids,
                    temperature=settings.temperature,
                    top_p=top_p,
                    max_tokens=response.limit - len(response.ids),
                    seed=response.seed,
                    stop_token_ids=list(stops),
                    ignore_eos=True,  # those ids are the only ones
                    logprobs=0 if with_logprobs else None,
                ),
            )

        groups: list[list[_Response]] = [[] for _ in requests]
        for place, request in enumerate(requests):
            limit = settings.max_tokens
            if request.logprobs and request.logprob_tokens:
                limit = min(limit, request.logprob_tokens)
            for number in range(place * size, (place + 1) * size):
                groups[place].append(_Response(place, seed + number, limit, [] if request.logprobs else None))
                submit(f"{number:06}", groups[place][-1], request.logprobs)

        unfinished = [size] * len(requests)
        for outputs in self._core.rounds():
            if self._speculates:
                self.counts["drafts_accepted"] += sum(len(output.new_token_ids) - 1 for output in outputs)
            for output in outputs:
                if output.new_logprobs is not None:
                    running[output.request_id][0].logprobs += output.new_logprobs.logprobs[:, 0].tolist()
                length = None
                if stops.strings and any(map(stops.may_complete, output.new_token_ids)):
                    response, request = running[output.request_id]
                    ids = response.ids + list(request.output_token_ids)
                    length = stops.length_to_string(ids, len(ids) - len(output.new_token_ids))
                if output.finish_reason is None and length is None:
                    continue
                response, ended = running.pop(output.request_id)
                response.ids += ended.output_token_ids
                if length:  # drafts that were accepted may go past it
                    self._core.abort(output.request_id)
                    response.ids = response.ids[:length]
                    response.logprobs = response.logprobs and response.logprobs[:length]
                elif str(output.finish_reason) not in ("stop", "length"):
                    raise RunError(f"vLLM gave up on a response ({output.finish_reason})")
                self.counts["preemptions"] += ended.num_preemptions
                if response.limit < settings.max_tokens and not stops.ended(response.ids):
                    # While any sequence wants log-probs, the GPU computes them for the whole batch. The
                    # noise depends on the seed and the position alone, so the response goes on unchanged.
                    response.limit = settings.max_tokens
                    submit(f"{output.request_id}-rest", response, with_logprobs=False)
                    continue
                unfinished[response.place] -= 1
                if not unfinished[response.place]:
                    yield response.place, [Sample(each.ids, each.logprobs) for each in groups[response.place]]

    def _sleep(self) -> None:
        if self._weights is not None:
            self._llm.sleep(level=2)
            self._weights.take_room_back()

    def _wake(self) -> None:
        if self._weights is None:
            return
        drop_page_cache(self._files)  # a checkpoint may have been written since
        self._weights.make_room()
        self._take_memory("weights")
        norms: list[torch.Tensor] = []
        weights = _noting_norms(self._weights.for_engine(), norms)
        if missing := self._llm.collective_rpc(reload_weights, args=(weights,))[0]:
            raise RunError(
                f"vLLM did not get {len(missing)} of its weights, such as {missing[0]}: {_WITHOUT}"
            )
        if norms and not torch.stack(norms).isfinite().all():  # vLLM could pick ids that do not exist
            raise Diverged(NOT_FINITE)
        if not self._llm.reset_prefix_cache():
            raise RunError("vLLM kept prefixes that it computed with the old weights")
        self._take_memory("kv_cache")

    def _take_memory(self, part: str) -> None:
        torch.cuda.empty_cache()  # the engine maps memory outside torch's cache
        try:
            self._llm.wake_up([part])
        except (RuntimeError, MemoryError) as error:
            share = self._llm.llm_engine.vllm_config.cache_config.gpu_memory_utilization
            raise RunError(
                f"vLLM could not take back the memory for its {part} ({first_line(error)}): stop any other "
                f"program on the GPU, or lower rollout.vllm.gpu_memory_utilization from {share:.2f}"
            ) from None


def _noting_norms(weights: Iterator[tuple[str, Any]], norms: list[torch.Tensor]) -> Iterator[tuple[str, Any]]:
    for name, weight in weights:
        norms.append(weight.detach().norm().float())
        yield name, weight


def _start(arguments: dict[str, Any], rollout: RolloutSettings) -> Any:
    prepare_environment()
    try:
        from vllm import LLM
        from vllm.exceptions import VLLMValidationError
    except Exception as error:
        raise RunError(f"vLLM cannot be imported ({first_line(error)}): {_WITHOUT}") from None
    try:
        return LLM(**arguments)
    except Exception as error:
        own = [f"rollout.vllm.{name} = {value!r}" for name, value in rollout.vllm.items()]
        own += [f"rollout.speculation = {rollout.speculation}"] * bool(rollout.speculation)
        if own and isinstance(error, ValueError | TypeError | KeyError | VLLMValidationError):
            raise InputError(f"vLLM did not start with {', '.join(own)} ({explain(error)})") from None
        raise RunError(
            f"vLLM did not start{' with ' * bool(own)}{', '.join(own)} ({explain(error)}): "
            f"VLLM_LOGGING_LEVEL=INFO shows more, and {_WITHOUT}"
        ) from None


def _overrides_of(config: Any) -> dict[str, Any]:
    """What the model's files may not say: the recipe's RoPE, and that the head is not tied."""
    text = config.get_text_config()
    whole, of_text = (
        dict[str, Any]() if getattr(each, "tie_word_embeddings", True) else {"tie_word_embeddings": False}
        for each in (config, text)
    )
    if rope := getattr(text, "rope_parameters", None):
        of_text |= {"rope_parameters": dict(rope), "max_position_embeddings": text.max_position_embeddings}
    return whole | (of_text if text is config or not of_text else {"text_config": of_text})
