"""How vLLM shares a GPU's memory with the trainer."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

_HEADROOM = 3 * 2**30  # for what the trainer and NCCL allocate later and keep
_FAR_UNDER = 0.7


def sharing_arguments() -> dict[str, Any]:
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return {
        "enable_sleep_mode": True,
        "gpu_memory_utilization": (free - _HEADROOM) / total,
        "enable_extensible_kv_cache": False,  # it would cap torch's allocator even while asleep
    }


def drop_page_cache(folders: Iterable[Path]) -> None:
    """A GH200 may cache files in the GPU's memory, which then counts as used."""
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for name in names:
                # Another rank may be deleting an old checkpoint.
                with suppress(FileNotFoundError), open(Path(parent, name), "rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cache_summary(tokens: int, planned: int, longest: int) -> list[str]:
    lines = [f"vLLM's KV cache holds {tokens:,} tokens: {tokens // longest:,} sequences at their longest"]
    if tokens < _FAR_UNDER * planned:
        lines.append(
            f"warning: that is {tokens / planned:.0%} of the plan's {planned:,}, so sampling may be slow: "
            "look for another program on the GPU, or a memory limit in rollout.vllm"
        )
    return lines
