"""vLLM's real config, scheduler and output processor for a Hopper GPU that is not there, over a stub.

Import it before vLLM, in a process of its own.
"""

import os
import sys
import time
from collections import Counter
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

os.environ.update(VLLM_LOGGING_LEVEL="ERROR", VLLM_HOST_IP="127.0.0.1", VLLM_NO_USAGE_STATS="1")
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # with which vLLM accepts a Triton that finds no driver
for _kernels in ("_C_stable_libtorch", "vllm_flash_attn._vllm_fa2_C", "vllm_flash_attn._vllm_fa3_C"):
    sys.modules[f"vllm.{_kernels}"] = ModuleType(_kernels)
for _question in ("cutlass_scaled_mm_supports_fp8", "cutlass_scaled_mm_supports_block_fp8"):
    setattr(torch.ops._C, _question, lambda capability: False)

import vllm.platforms  # noqa: E402

vllm.platforms.builtin_platform_plugins["cuda"] = lambda: "vllm.platforms.cuda.NonNvmlCudaPlatform"

GIB = 2**30
CARDS = {"NVIDIA H100 80GB HBM3": 79 * GIB, "NVIDIA GH200 480GB": 95 * GIB, "NVIDIA H200": 139 * GIB}
RANKS: Any = SimpleNamespace(rank=0, count=1, device=torch.device("cuda", 0))


def simulate(card: str, cache_tokens: int, acceptance: float = 0.0) -> None:
    """For the engines that start from here on. `acceptance` is each further draft's chance."""
    from vllm.platforms.cuda import NonNvmlCudaPlatform as Platform
    from vllm.platforms.interface import DeviceCapability

    Platform.get_device_capability = classmethod(lambda *_, **__: DeviceCapability(9, 0))
    Platform.get_device_name = classmethod(lambda *_: card)
    Platform.get_device_total_memory = classmethod(lambda *_: CARDS[card])
    Platform.device_count = classmethod(lambda *_: 1)
    Platform.is_cumem_allocator_available = classmethod(lambda *_: True)
    Platform.get_global_graph_pool = classmethod(lambda *_: None)
    gpu_worker: Any = ModuleType("vllm.v1.worker.gpu_worker")
    gpu_worker.Worker = lambda vllm_config, **_: StubWorker(vllm_config, cache_tokens, acceptance)
    sys.modules[gpu_worker.__name__] = gpu_worker
    torch.accelerator.empty_cache = torch.accelerator.empty_host_cache = lambda: None
    cuda: Any = torch.cuda
    cuda.mem_get_info = lambda: (CARDS[card] - 24 * GIB, CARDS[card])
    cuda.get_rng_state = cuda.set_rng_state = lambda *_: None


def worker_of(llm: Any) -> "StubWorker":
    return llm.llm_engine.model_executor.driver_worker.worker


class StubWorker:
    """Samples random tokens at once, and counts what a GPU would have been asked for."""

    def __init__(self, config: Any, cache_tokens: int, acceptance: float) -> None:
        from vllm.v1.kv_cache_interface import AttentionSpec

        self.config, self._cache_tokens, self._acceptance = config, cache_tokens, acceptance
        self.reset_counts()
        drafter = SimpleNamespace(reset_state=lambda: None, req_states=SimpleNamespace(max_num_reqs=1))
        self.model_runner = SimpleNamespace(speculator=drafter)
        self._spec = AttentionSpec(
            block_size=config.cache_config.block_size, num_kv_heads=1, head_size=32, dtype=torch.bfloat16
        )
        self._random = np.random.default_rng(0)
        self._prefill: dict[str, int] = {}
        self._wants_logprobs: set[str] = set()

    def reset_counts(self) -> None:
        self.counts: Counter[str] = Counter()
        self.seconds = 0.0  # its own, which a GPU's worker would replace

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *_, **__: None

    def get_model(self) -> Any:
        return SimpleNamespace(named_parameters=tuple, named_modules=tuple, load_weights=None)

    def get_kv_cache_layer_configs(self) -> dict[str, Any]:
        from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

        return {"layers.0.attn": FullAttentionManager.layer_config(self._spec)}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        from vllm.v1.kv_cache_layout import KVCacheLayout

        return [layout.name for layout in KVCacheLayout]

    def determine_available_memory(self) -> int:
        return self._cache_tokens // self._spec.block_size * self._spec.page_size_bytes

    def has_graph(self, sequences: int, tokens_each: int) -> bool:
        """Whether vLLM's own dispatcher finds one graph for the whole of a decode batch."""
        found = self._graphs.dispatch(sequences, sequences * tokens_each, tokens_each, 0, tokens_each)
        return bool(found.cg_mode.name == "FULL")

    def compile_or_warm_up_model(self) -> Any:
        from vllm.v1.worker.gpu import cudagraph_utils

        cudagraph_utils.get_pp_group = lambda: SimpleNamespace(is_first_rank=True, is_last_rank=True)
        widths = self.config.get_decode_cudagraph_query_lens(1 + self.config.num_speculative_tokens)
        mode = self.config.compilation_config.cudagraph_mode
        self._graphs = cudagraph_utils.CudaGraphManager(self.config, RANKS.device, mode, widths)
        self._graphs._graphs_captured = True
        return SimpleNamespace(language_model=0.0, encoder=0.0, num_kv_blocks=None)

    def get_supported_tasks(self) -> tuple[str, ...]:
        return ("generate",)

    def execute_model(self, scheduled: Any) -> Any:
        start = time.thread_time()
        self._output = self._sample(scheduled)
        self.seconds += time.thread_time() - start
        return None if scheduled.num_scheduled_tokens else self._output

    def sample_tokens(self, _: Any) -> Any:
        return self._output

    def _sample(self, scheduled: Any) -> Any:
        from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput

        for name in scheduled.finished_req_ids:
            self._wants_logprobs.discard(name)
        cached, tokens = scheduled.scheduled_cached_reqs, scheduled.num_scheduled_tokens
        computed = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        for new in scheduled.scheduled_new_reqs:
            computed[new.req_id], self._prefill[new.req_id] = (
                new.num_computed_tokens,
                len(new.prefill_token_ids),
            )
            if new.sampling_params.logprobs is not None:
                self._wants_logprobs.add(new.req_id)
        names, width = list(tokens), 1 + self.config.num_speculative_tokens
        ids = self._random.integers(2, 500, (len(names), width))
        lucky = self._random.geometric(1 - self._acceptance, len(names)).tolist()
        drafts = scheduled.scheduled_spec_decode_tokens
        sampled: list[list[int]] = [
            row[: min(luck, 1 + len(drafts.get(name, ())))]
            if computed[name] + tokens[name] >= self._prefill[name]
            else []
            for name, row, luck in zip(names, ids.tolist(), lucky, strict=True)
        ]
        logprobs = None
        if not self._wants_logprobs.isdisjoint(tokens):
            column, starts = ids.reshape(-1, 1), list(range(0, ids.size + 1, width))
            logprobs = LogprobsLists(column, -column.astype(np.float32), np.ones(ids.size, np.int32), starts)
            self.counts["logprob_rows"] += len(names)
        self.counts["preemptions"] += len(scheduled.preempted_req_ids or ())
        if set(tokens.values()) == {width}:
            self.counts["decode_rounds_without_graph"] += not self.has_graph(len(names), width)
        return ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled, logprobs=logprobs)
