"""vLLM in the trainer's process. It holds the GPU's spare memory only while it samples.

Its engine core is driven directly: its output processor would copy each token as it comes, while the
scheduler's requests hold them all. Written against vLLM 0.35.0.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist

from ..distributed.ranks import Ranks
from ..errors import Diverged, InputError, RunError, explaining, first_line
from ..model.allocator import use_expandable_segments
from ..model.loading import model_folders, rope_of
from ..model.weights import Weights
from ..recipe.schema import Recipe, RolloutSettings
from .engine import NOT_FINITE, Drafts, Output, Request
from .vllm_arguments import explain, speed_arguments
from .vllm_internals import reload_weights, replace_corpus, skip_bookkeeping_within_blocks
from .vllm_memory import cache_summary, drop_page_cache, sharing_arguments
from .vllm_process import keeping_random_state, prepare_environment, torch_threads

_WITHOUT = 'rollout.engine = "transformers" does without it'


class VllmEngine:
    logprobs_are_free = False  # while any sequence wants them, the GPU computes them for the whole batch

    def __init__(
        self,
        recipe: Recipe,
        ranks: Ranks,
        config: Any,
        longest: int,
        weights: Weights | None,
        planned_cache_tokens: int,
    ) -> None:
        """Without the trainer's `weights`, vLLM loads the model's itself and never sleeps."""
        model, rollout, on_gpu = recipe.model, recipe.rollout, ranks.device.type == "cuda"
        self._weights, self._speculates = weights, rollout.speculation > 0
        self.width = rollout.tensor_parallel
        checkpoints = [Path(recipe.out, "checkpoints")] if weights else []
        self._files = [*model_folders(model.path), *checkpoints] if on_gpu else []
        drop_page_cache(self._files)
        if ranks.count % self.width:
            raise InputError(
                f"rollout.tensor_parallel is {self.width}, which does not divide {ranks.count} ranks"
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
            "tensor_parallel_size": self.width,
            "distributed_executor_backend": "external_launcher" if ranks.count > 1 else "uni",
            **(sharing_arguments() if on_gpu else {}),
            **speed_arguments(rollout.speculation, rollout.vllm, longest, on_gpu),
        }
        # Off whenever vLLM is awake: its pool cannot sleep with them, nor can its ranks share buffers.
        use_expandable_segments(False)
        before = torch.cuda.memory_allocated()
        with keeping_random_state(ranks.device), torch_threads(torch.get_num_threads()):
            self._llm = _start(arguments, rollout)
            self._threads = torch.get_num_threads()
        self._client = self._llm.llm_engine.engine_core
        self._core = self._client.engine_core
        skip_bookkeeping_within_blocks(self._core.scheduler.kv_cache_manager)
        self.asleep_bytes = torch.cuda.memory_allocated() - before
        cache_tokens = self._core.vllm_config.cache_config.kv_cache_size_tokens or 0
        self.summary = cache_summary(cache_tokens, planned_cache_tokens, longest)
        self.counts: dict[str, int] = {}
        self._sleep()

    @contextmanager
    def awake(self, settings: RolloutSettings, top_p: float, drafts: Drafts) -> Iterator[None]:
        self._temperature, self._top_p = settings.temperature, top_p
        self._logprobs: dict[str, list[float]] = {}  # of the unfinished requests that want them
        self._scheduled: list[Any] = []  # the scheduler's own requests
        self.counts = {"preemptions": 0} | ({"drafts_accepted": 0} if self._speculates else {})
        try:
            self._wake()
            self._drain()  # whatever an abandoned call left
            if self._speculates:
                self._llm.collective_rpc(
                    lambda worker: replace_corpus(worker.model_runner.speculator, drafts)
                )
            with torch_threads(self._threads):
                yield
                self._drain()
        except BaseException:
            # A checkpoint may follow, and needs the memory. vLLM may have been stopped in mid-round.
            with suppress(Exception):
                self._sleep()
            raise
        self.counts["preemptions"] = sum(request.num_preemptions for request in self._scheduled)
        self._scheduled.clear()
        self._sleep()

    def add(self, requests: Sequence[Request]) -> None:
        from vllm import SamplingParams

        for request in requests:  # its prefix cache runs their prompt once
            sampling = SamplingParams(
                temperature=self._temperature,
                top_p=self._top_p,
                max_tokens=request.max_tokens,
                seed=request.seed,
                logprobs=None if request.logprobs is None else 0,
                ignore_eos=True,
                detokenize=False,
                skip_clone=True,
            )
            prompt = {"type": "token", "prompt_token_ids": request.prompt}
            checked = self._llm.llm_engine.input_processor.process_inputs(
                request.name, prompt, sampling, supported_tasks=("generate",)
            )
            scheduled, wave = self._core.preprocess_add_request(checked)
            self._core.add_request(scheduled, wave)
            self._scheduled.append(scheduled)
            request.ids = scheduled.output_token_ids  # a view, which grows
            if request.logprobs is not None:
                self._logprobs[request.name] = request.logprobs

    def step(self) -> list[Output]:
        outputs: list[Any] = self._client.get_output().outputs
        if self._speculates:
            self.counts["drafts_accepted"] += sum(len(output.new_token_ids) - 1 for output in outputs)
        for output in outputs if self._logprobs else ():
            if output.new_logprobs is not None:
                self._logprobs[output.request_id] += output.new_logprobs.logprobs[:, 0].tolist()
                if output.finish_reason is not None:
                    del self._logprobs[output.request_id]
        return outputs

    def abort(self, name: str) -> None:
        self._core.abort_requests([name])  # which drops even what a round in flight gives it
        self._logprobs.pop(name, None)

    def close(self) -> None:
        """Now and not when it is collected. vLLM would also destroy the job's process group."""
        if self._weights is not None:
            self._weights.make_room()
            use_expandable_segments(False)
            try:
                self._llm.collective_rpc("wake_up")  # the worker's own, which also ends a half-made sleep
            except (RuntimeError, MemoryError):
                return  # asleep, it holds no memory, and a shutdown would unmap that a second time
        destroy = dist.destroy_process_group
        with patch.object(dist, "destroy_process_group", lambda group=None: group and destroy(group)):
            self._client.shutdown()

    def _drain(self) -> None:
        """Until nothing is left in the scheduler, in flight, or in the worker."""
        self._core.abort_requests(list(self._core.scheduler.requests))
        while self._core.scheduler.has_requests() or self._core.batch_queue:
            self._client.get_output()

    def _sleep(self) -> None:
        if self._weights is not None:
            self._llm.sleep(level=2)
            use_expandable_segments(True)
            self._weights.take_room_back()

    def _wake(self) -> None:
        if self._weights is None:
            return
        drop_page_cache(self._files)  # a checkpoint may have been written since
        self._weights.make_room()
        use_expandable_segments(False)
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
    with explaining("vLLM cannot be imported", remedy=_WITHOUT, kind=RunError):
        from vllm import LLM
        from vllm.exceptions import VLLMValidationError
    try:
        return LLM(**arguments)
    except Exception as error:
        own = [f"rollout.vllm.{name} = {value!r}" for name, value in rollout.vllm.items()]
        if rollout.speculation:
            own.append(f"rollout.speculation = {rollout.speculation}")
        given = f" with {', '.join(own)}" if own else ""
        failure = f"vLLM did not start{given} ({explain(error)})"
        if own and isinstance(error, ValueError | TypeError | KeyError | VLLMValidationError):
            raise InputError(failure) from None
        raise RunError(f"{failure}: VLLM_LOGGING_LEVEL=INFO shows more, and {_WITHOUT}") from None


def _overrides_of(config: Any) -> dict[str, Any]:
    """What the model's files may not say: the recipe's RoPE, and that the head is not tied."""
    text = config.get_text_config()
    whole, of_text = (
        dict[str, Any]() if getattr(each, "tie_word_embeddings", True) else {"tie_word_embeddings": False}
        for each in (config, text)
    )
    if rope := rope_of(config):
        of_text |= {"rope_parameters": dict(rope), "max_position_embeddings": text.max_position_embeddings}
    return whole | (of_text if text is config or not of_text else {"text_config": of_text})
