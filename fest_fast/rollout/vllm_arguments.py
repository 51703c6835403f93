"""The arguments that vLLM starts with: ours, and over them the user's `rollout.vllm`."""

from dataclasses import fields
from difflib import get_close_matches
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ..errors import InputError, first_line
from ..recipe.schema import RolloutSettings
from .vllm_process import prepare_environment

_MOST_SEQUENCES, _FEWEST_BATCHED_TOKENS = 1024, 8192  # of vLLM's defaults for any GPU
_LARGEST_CORPUS = 2**23  # tokens: a step's responses and their drafts. With its index it takes 288 MiB
_PLAIN_TYPES = [each for kind in (bool, int, float, str) for each in (kind, kind | None)]

# Why an argument is refused, and the patterns of those that are.
_REFUSED = {
    "the recipe sets it, through model.*, data.max_prompt_tokens and rollout.max_tokens": (
        "model model_weights revision hf_config_path hf_overrides model_class_overrides dtype max_model_len "
        "runner convert tokenizer* skip_tokenizer_init"
    ),
    "recipe.toml and the trackers would show it, so set HF_TOKEN in the environment": "hf_token",
    "it would act on the trainer's kernels too": "jit_monitor_*",
    "rollout.speculation sets it": "spec_* speculative_config.num_speculative_tokens",
    "it would break the loading of the trainer's weights at each step": (
        "load_format quantization* enable_sleep_mode sleep_mode_backend enable_cumem_allocator "
        "enable_extensible_kv_cache cpu_offload_* offload_* enable_lora weight_transfer_config "
        "kv_transfer_config kv_offloading_* worker_cls"
    ),
    "rollout.tensor_parallel decides how the ranks share engines": (
        "distributed_executor_backend *_parallel_size data_parallel_* enable_expert_parallel "
        "nnodes device_ids"
    ),
    "it would change the distribution that is sampled, or the log-probs that check it": (
        "generation_config override_generation_config logits_processors logprobs_mode masked_token_ids "
        "kv_cache_dtype watermark_config diffusion_config disable_sliding_window"
    ),
}
# Other drafters have weights, which sleep discards, and other ways to accept a draft are not exact.
_DRAFTER_OPTIONS = (
    "suffix_decoding_*",
    "num_speculative_tokens_per_batch_size",
    "enable_adaptive_verification",
)


def speed_arguments(speculation: int, own: dict[str, Any], longest: int, on_gpu: bool) -> dict[str, Any]:
    """Those that a user may change, with `own` merged over them."""
    ours: dict[str, Any] = {"enforce_eager": True, "compilation_config": {"custom_ops": ["none"]}}
    if on_gpu:
        # vLLM lowers this to max_num_seqs. Its own choice leaves batches of over 512 tokens without a graph.
        ours = {"compilation_config": {"max_decode_cudagraph_capture_requests": 2**20}}
        # A round that cannot hold every sequence's drafts is cut unevenly, and then has no graph either.
        widest = (own.get("max_num_seqs") or _MOST_SEQUENCES) * (1 + speculation)
        if widest > _FEWEST_BATCHED_TOKENS:
            ours["max_num_batched_tokens"] = max(widest, 2 * _FEWEST_BATCHED_TOKENS)
    if speculation:
        ours["speculative_config"] = {
            "method": "suffix",
            "num_speculative_tokens": speculation,
            "suffix_decoding_corpus_tokens": min(_MOST_SEQUENCES * longest, _LARGEST_CORPUS),
        }
    tables = {name: ours[name] | own[name] for name in ours.keys() & own if isinstance(ours[name], dict)}
    return ours | own | tables


def check_vllm_settings(settings: RolloutSettings) -> None:
    """For settings whose engine is chosen. What only a whole config can show is found as vLLM starts."""
    if settings.engine != "vllm":
        if given := [name for name in ("speculation", "vllm") if getattr(settings, name)]:
            raise InputError(f'rollout.{given[0]} is for vLLM, but rollout.engine is "{settings.engine}"')
        if settings.tensor_parallel != 1:
            raise InputError(
                f'rollout.tensor_parallel is for vLLM, but rollout.engine is "{settings.engine}"'
            )
        return
    if "speculative_config" in settings.vllm and not settings.speculation:
        raise InputError("rollout.vllm.speculative_config needs rollout.speculation above 0")
    for name, value in settings.vllm.items():
        if name in ("compilation_config", "speculative_config") and not isinstance(value, dict):
            raise InputError(f"rollout.vllm.{name} must be a table, not {value!r}")
        inner = value if isinstance(value, dict) else {}
        for path in (name, *(f"{name}.{key}" for key in inner)):
            if reason := _why_refused(path):
                raise InputError(f"rollout.vllm.{path} cannot be set: {reason}")
    if settings.vllm and find_spec("vllm"):  # a plan may be for another machine
        prepare_environment()
        from vllm import EngineArgs

        _check_fields("rollout.vllm", settings.vllm, EngineArgs)


def _why_refused(path: str) -> str | None:
    for reason, patterns in _REFUSED.items():
        if any(fnmatchcase(path, pattern) for pattern in patterns.split()):
            return reason
    table, _, key = path.partition(".")
    if table == "speculative_config" and key and not any(fnmatchcase(key, each) for each in _DRAFTER_OPTIONS):
        return (
            f"of the drafter's options, only {', '.join(_DRAFTER_OPTIONS)} are known to keep sampling exact"
        )
    return None


def _check_fields(table: str, given: dict[str, Any], config: Any) -> None:
    """vLLM drops a table's unknown keys in silence, and a wrong type fails far from its argument."""
    from vllm import config as configs

    tables = {
        "attention_config": configs.AttentionConfig,
        "compilation_config": configs.CompilationConfig,
        "profiler_config": configs.ProfilerConfig,
        "speculative_config": configs.SpeculativeConfig,
        "structured_outputs_config": configs.StructuredOutputsConfig,
    }
    types: dict[str, Any] = {field.name: field.type for field in fields(config) if field.init}
    for name, value in given.items():
        if name not in types:
            hint = "".join(f": did you mean {each}?" for each in get_close_matches(name, types, 1))
            raise InputError(f"{table}.{name} is not an argument of vLLM{hint}")
        if name in tables and isinstance(value, dict):
            _check_fields(f"{table}.{name}", value, tables[name])
        elif types[name] in _PLAIN_TYPES:  # vLLM converts the others, each in its own way
            try:
                TypeAdapter(types[name]).validate_python(value, strict=True)
            except ValidationError as error:
                raise InputError(f"{table}.{name} is {value!r}: {error.errors()[0]['msg']}") from None


def explain(error: Exception) -> str:
    """pydantic's first line only counts the errors."""
    if not isinstance(error, ValidationError):
        return first_line(error)
    found = error.errors()[0]
    return ": ".join(
        [*map(str, found["loc"][:1]), " ".join(found["msg"].removeprefix("Value error, ").split())]
    )
