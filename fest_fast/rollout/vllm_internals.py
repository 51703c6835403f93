"""What we change inside vLLM's worker, cache manager and drafter. Written against vLLM 0.35.0."""

from collections.abc import Iterable
from itertools import islice
from typing import Any
from unittest.mock import patch

import torch

from .engine import Drafts


def reload_weights(worker: Any, weights: Iterable[tuple[str, torch.Tensor]]) -> list[str]:
    """Returns the names of those that the model needs and did not get. vLLM would only log some of them."""
    model, loaded = worker.get_model(), set[str]()
    needed, load = {name for name, _ in model.named_parameters()}, model.load_weights

    def load_and_note(*arguments: Any) -> set[str] | None:
        names = load(*arguments)
        loaded.update(needed if names is None else names)  # a few models do not say
        return names

    with patch.object(model, "load_weights", load_and_note):
        worker.reload_weights(weights_iterator=weights)
    stacked = ((name, x) for name, x in model.named_modules() if hasattr(x, "pop_missing_shards"))
    parts = {f"{name}.{part}" for name, layer in stacked for part in layer.pop_missing_shards()}
    return sorted(needed - loaded | parts)


def skip_bookkeeping_within_blocks(manager: Any) -> None:
    """vLLM goes through allocation and prefix caching for every token, though they act once a block.

    Sliding windows and recurrent states also free blocks as they go, so those models keep vLLM's way.
    """
    from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

    groups = manager.coordinator.single_type_managers
    if [type(group) for group in groups] != [FullAttentionManager]:
        return
    size, blocks, cached = groups[0].block_size, groups[0].req_to_blocks, groups[0].num_cached_block
    allocate, cache, nothing = manager.allocate_slots, manager.cache_blocks, manager.empty_kv_cache_blocks

    def allocate_slots(request: Any, new: int, num_lookahead_tokens: int = 0, **admission: Any) -> Any:
        name, end = request.request_id, request.num_computed_tokens + new
        if (
            not admission
            and end + num_lookahead_tokens <= len(blocks.get(name, ())) * size
            and len(request.block_hashes) <= cached.get(name, 0)
        ):
            return nothing
        return allocate(request, new, num_lookahead_tokens=num_lookahead_tokens, **admission)

    def cache_blocks(request: Any, computed: int) -> None:
        if len(request.block_hashes) > cached.get(request.request_id, 0):
            cache(request, computed)

    manager.allocate_slots, manager.cache_blocks = allocate_slots, cache_blocks


@torch.inference_mode()
def replace_corpus(drafter: Any, drafts: Drafts) -> None:
    """Leaves the idle suffix drafter knowing these prompts' responses and no others.

    It learns only from finished requests, so each draft passes through one of the worker's slots.
    """
    drafter.reset_state()
    slots, waiting = drafter.req_states, iter(drafts)
    while batch := list(islice(waiting, slots.max_num_reqs)):
        names = [f"draft-{place:06}" for place in range(len(batch))]  # it takes them in sorted order
        for name, (prompt, response) in zip(names, batch, strict=True):
            context = prompt[-3:]  # all of the prompt that it keeps
            slots.add_request(name, len(context), (context + response.tolist())[: slots.max_model_len], 0, 0)
        slots.apply_staged_writes()
        drafter.on_requests_finished(names)
        for name in names:
            slots.remove_request(name)
        if slots.device.type == "cuda":
            torch.cuda.synchronize()  # the next batch reuses the pinned buffers that these kernels read
