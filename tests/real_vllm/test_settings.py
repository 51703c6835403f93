"""What is checked and done before vLLM is imported, so that these need none."""

import os

import pytest

from fest_fast import InputError
from fest_fast.recipe.schema import RolloutSettings
from fest_fast.rollout.vllm_arguments import check_vllm_settings, speed_arguments
from fest_fast.rollout.vllm_memory import drop_page_cache


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"engine": "transformers", "speculation": 2}, "rollout.speculation is for vLLM"),
        ({"engine": "transformers", "vllm": {"max_num_seqs": 8}}, "rollout.vllm is for vLLM"),
        ({"vllm": {"max_model_len": 8}}, "max_model_len cannot be set: the recipe sets it"),
        ({"vllm": {"quantization": "fp8"}}, "quantization cannot be set: .* trainer's weights"),
        (
            {"vllm": {"tensor_parallel_size": 2}},
            "tensor_parallel_size cannot be set: rollout.tensor_parallel",
        ),
        ({"vllm": {"kv_cache_dtype": "fp8"}}, "kv_cache_dtype cannot be set: .* distribution"),
        ({"vllm": {"compilation_config": 3}}, "compilation_config must be a table"),
        ({"vllm": {"speculative_config": {}}}, "needs rollout.speculation"),
        (
            {"speculation": 2, "vllm": {"speculative_config": {"rejection_sample_method": "synthetic"}}},
            "speculative_config.rejection_sample_method cannot be set",
        ),
    ],
)
def test_a_refused_setting_is_named(changes, expected):
    with pytest.raises(InputError, match=expected):
        check_vllm_settings(RolloutSettings(**{"engine": "vllm"} | changes))


def test_a_users_table_is_merged_into_ours():
    own = {"speculative_config": {"suffix_decoding_corpus_tokens": 0}, "max_num_seqs": 8}
    merged = speed_arguments(2, own, 100, on_gpu=True)
    drafter = {"method": "suffix", "num_speculative_tokens": 2, "suffix_decoding_corpus_tokens": 0}
    assert merged["speculative_config"] == drafter and merged["max_num_seqs"] == 8


def test_every_file_leaves_the_page_cache(tmp_path, monkeypatch):
    (tmp_path / "checkpoints/5").mkdir(parents=True)
    (tmp_path / "model").mkdir()
    files = [tmp_path / "blob", tmp_path / "checkpoints/5/optimizer.pt"]
    for file in files:
        file.write_bytes(b"weights")
    (tmp_path / "model/model.safetensors").symlink_to(files[0])  # as in the hub's cache
    (tmp_path / "model/deleted").symlink_to(tmp_path / "nothing")
    advised = []
    monkeypatch.setattr(
        os, "posix_fadvise", lambda file, *rest: advised.append((os.fstat(file).st_ino, rest))
    )
    drop_page_cache([tmp_path / "model", tmp_path / "checkpoints", tmp_path / "absent"])
    assert advised == [(file.stat().st_ino, (0, 0, os.POSIX_FADV_DONTNEED)) for file in files]
