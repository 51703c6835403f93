"""Any checkpoint becomes the model that the run had at that step."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from huggingface_hub import ModelCard
from safetensors.torch import load_file
from torch.nn.modules.module import register_module_forward_pre_hook
from transformers import AutoModelForCausalLM, AutoTokenizer

import fest_fast
from fest_fast.cli import main
from tests.families import save_family
from tests.tiny import TEMPLATE, save_tiny, save_with_own_head

from .parts import tiny_learner
from .replay import assert_replays
from .runs import interrupted, weights
from .test_host import before
from .test_resume import RELEASED, flip_a_bit
from .test_sharding import needs_sharding, train_all

EVERY_STEP = "--checkpoint.every 1 --checkpoint.keep 9"
TRANSFORMERS_4 = Path(__file__).parents[2] / ".venv-transformers-4"


def export(run, out, *flags):
    assert main(["export", str(run), str(out), *map(str, flags)]) == 0
    return load_file(out / "model.safetensors")


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize(
    "flags",
    ["", "--model.lora_rank 2 --model.dtype bfloat16", "gemma3", "qwen3_moe"],
    ids=["full", "LoRA", "with a frozen tower", "with experts"],
)
def test_a_checkpoint_gives_the_final_model_of_a_run_that_ended_there(workshop, tmp_path, flags):
    if flags.isidentifier():
        flags = f"--model.path {save_family(tmp_path / 'model', flags)} --model.dtype bfloat16"
    run = workshop.train(EVERY_STEP, flags, "--steps 1 --model.rope_theta 50" if not flags else "--steps 1")
    shutil.move(run / "final", kept := tmp_path / "kept")
    assert_same(export(run, tmp_path / "out"), load_file(kept / "model.safetensors"))
    files = {path.relative_to(kept) for path in kept.rglob("*") if path.is_file()}
    assert len({(tmp_path / "out" / name).stat().st_mode for name in files}) == 1
    assert len(files) > 4 and ("lora" in flags) == (Path("adapter/adapter_config.json") in files)
    for name in files - {Path("adapter/README.md")}:
        assert (tmp_path / "out" / name).read_bytes() == (kept / name).read_bytes(), name


def test_each_way_of_naming_a_step(unbroken, tmp_path, capsys):
    run = shutil.copytree(unbroken(EVERY_STEP), tmp_path / "run")
    second = weights(unbroken("--steps 2"))
    assert_same(export(run, tmp_path / "a"), weights(run))
    assert_same(export(run, tmp_path / "b", "--step", 2), second)
    (tmp_path / "latest").symlink_to(run / "checkpoints/2")
    assert_same(export(tmp_path / "latest", tmp_path / "c"), second)
    assert_same(
        export(interrupted(run, 2), tmp_path / "d", "--dtype", "bfloat16"),
        {k: x.bfloat16() for k, x in second.items()},
    )
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "d").dtype == torch.bfloat16
    flip_a_bit(next(run.glob("checkpoints/1/shard*")))
    for arguments, message in [
        ([run, tmp_path / "e", "--step", 7], "does not hold step 7; the run has kept steps 1, 2"),
        ([run / "checkpoints/7", tmp_path / "e"], "is not there"),
        ([run, tmp_path / "e", "--step", 1], "is damaged"),
        ([run, tmp_path / "a"], "never overwritten"),
        ([run, run / "final"], "a place that the run needs"),
        (["~nobody-here/run", tmp_path / "e"], "neither a run's folder"),
        ([tmp_path, tmp_path / "e"], "neither a run's folder"),
    ]:
        assert main(["export", *map(str, arguments)]) == 2
        assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("*e.partial")) and not (tmp_path / "e").exists()


def test_a_whole_number_in_the_config_is_the_recipes_float(workshop, tmp_path):
    model = save_tiny(tmp_path / "model", rope_parameters={"rope_type": "default", "rope_theta": 100})
    run = workshop.train(f"--steps 1 --model.path {model}")
    assert_same(export(run / "checkpoints/1", tmp_path / "out"), weights(run))


@needs_sharding
def test_a_sharded_checkpoint(workshop, tmp_path):
    runs = {"full": "--steps 1", "lora": "--steps 1 --model.lora_rank 1"}
    train_all(workshop, runs.items())
    for name in runs:
        run = workshop.folder / name
        assert_same(export(run / "checkpoints/1", tmp_path / f"{name}-out"), weights(run))


@pytest.mark.parametrize("name", ["format-1", "format-2", "a9ca6c5"])
def test_a_released_checkpoint(tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    (file,) = Path(name).glob("checkpoints/2/s*.safetensors")
    saved = {k.removeprefix("weight/"): x for k, x in load_file(file).items() if k.startswith("weight/")}
    assert_same(export(name, tmp_path / "out"), saved)


@pytest.mark.parametrize(
    "call",
    [(AutoModelForCausalLM, "from_pretrained"), (dcp, "load")],
    ids=["as its base loads", "as it is read"],
)
def test_the_run_may_remove_the_checkpoint(one_step, tmp_path, monkeypatch, call):
    before(monkeypatch, *call, lambda *_: shutil.rmtree(one_step / "checkpoints", ignore_errors=True))
    assert_same(export(one_step / "checkpoints/1", tmp_path / "out"), weights(one_step))
    assert not (one_step / "checkpoints").exists()


def test_adapters_need_the_weights_that_they_were_trained_on(workshop, tmp_path, capsys):
    run = workshop.train(f"--steps 1 --model.lora_rank 2 --model.path {save_tiny(tmp_path / 'model')}")
    moved, arguments = (
        (tmp_path / "model").rename(tmp_path / "moved"),
        [run / "checkpoints/1", tmp_path / "out"],
    )
    assert main(["export", *map(str, arguments)]) == 2
    assert "--model.path says where" in capsys.readouterr().err
    with pytest.raises(fest_fast.InputError, match="another model"):
        fest_fast.export(*arguments, base=save_tiny(tmp_path / "other", initializer_range=0.2))
    assert_same(export(*arguments, "--model.path", moved), weights(run))


@pytest.mark.parametrize("flags", ["", "--model.lora_rank 2"], ids=["full", "LoRA"])
def test_a_head_of_its_own_under_a_config_that_says_tied_is_saved_as_untied(workshop, tmp_path, flags):
    run = workshop.train(f"--steps 1 --model.path {save_with_own_head(tmp_path / 'model')}", flags)
    assert_replays(run)
    assert not torch.equal(weights(run)["lm_head.weight"], weights(run)["model.embed_tokens.weight"])
    assert_same(export(run / "checkpoints/1", tmp_path / "out"), weights(run))
    assert not says_tied(run / "final") and not says_tied(tmp_path / "out")
    shutil.copy(tmp_path / "model/config.json", run / "final")  # as earlier releases left it
    assert_same(export(run / "final", tmp_path / "mended"), weights(run))
    assert not says_tied(tmp_path / "mended")


def says_tied(folder):
    return json.loads((folder / "config.json").read_text())["tie_word_embeddings"]


def test_no_file_of_a_model_names_a_folder_of_the_users(workshop, tmp_path):
    model = save_tiny(tmp_path / "private-model")
    run = workshop.train(f"--steps 1 --model.lora_rank 2 --model.path {model}")
    final = shutil.copytree(run / "final", tmp_path / "final")
    config = json.loads((path := run / "final/adapter/adapter_config.json").read_text())
    path.write_text(json.dumps(config | {"base_model_name_or_path": str(model)}))  # as releases wrote it
    exports = [fest_fast.export(run / x, tmp_path / x[0]) for x in ("final", "checkpoints/1")]
    for folder in (final, *exports):
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert folder / "adapter/adapter_config.json" in files
        assert not [path for path in files if str(tmp_path).encode() in path.read_bytes()]


def test_an_adapter_names_a_base_that_is_on_the_hub():
    learner = tiny_learner(model__lora_rank=1, model__path="Qwen/Qwen2.5-0.5B")
    assert learner.policy.model.peft_config["default"].base_model_name_or_path == "Qwen/Qwen2.5-0.5B"


def test_small_adapters_are_not_rounded_away_in_bf16(workshop, tmp_path):
    model = save_tiny(tmp_path / "model")
    AutoModelForCausalLM.from_pretrained(model, dtype=torch.bfloat16).save_pretrained(model)
    run = workshop.train(f"--model.lora_rank 2 --model.path {model} --optim.lr 3e-5 --optim.final_lr 3e-5")
    each = (
        load_file(model / "model.safetensors"),
        weights(run),
        export(run, tmp_path / "out", "--dtype", "bfloat16"),
    )
    start, exact, rounded = (torch.cat([x[k].float().flatten() for k in sorted(x)]) for x in each)
    change = exact - start
    assert (exact.bfloat16() - start) @ change < 0.5 * (change @ change)
    assert (rounded - start) @ change == pytest.approx(change @ change, rel=0.25)

    ran, flags = [], {"model.dtype": "bfloat16", "engine": "transformers"}
    with register_module_forward_pre_hook(lambda module, _: ran.append(module)):
        fest_fast.evaluate(run, tmp_path / "data.jsonl", flags)
    sampler = next(module for module in reversed(ran) if hasattr(module, "lm_head"))
    assert_same(dict(sampler.named_parameters()), load_file(tmp_path / "out/model.safetensors"))


def test_the_card_has_the_method_settings_and_scores_and_keeps_text_as_text(workshop, tmp_path):
    (template := tmp_path / "own.jinja").write_text(TEMPLATE + " so")
    flags = {
        "out": tmp_path / "run",
        "steps": 1,
        "eval.files": [workshop.held_out],
        "data.template": template,
    }
    flags |= {"data.system_prompt": "say\n```\n# <script>", "rollout.stop": ["so so"]}
    run = fest_fast.train(workshop.recipe, flags)
    out = fest_fast.export(run.path / "checkpoints/1", tmp_path / "out")
    card = ModelCard.load(out / "README.md")
    assert card.data.library_name == "transformers"
    for expected in (
        "    fest-grpo",
        "optim.lr = 0.003",
        f"{100 * run.metrics[0]['eval/avg']:.1f} (",
        '["so so"]',
    ):
        assert expected in card.text
    assert [line[:4] for line in card.text.splitlines() if "<script>" in line] == ["    "] * 2
    assert str(tmp_path) not in card.text
    assert AutoTokenizer.from_pretrained(out).chat_template == template.read_text()


READ = """
import json, sys, torch, transformers as t
found = []
for folder in sys.argv[1:]:
    model, tokenizer = t.AutoModelForCausalLM.from_pretrained(folder), t.AutoTokenizer.from_pretrained(folder)
    text = tokenizer.apply_chat_template([{"role": "user", "content": "say 1 so 2 " * 6}], tokenize=False)
    ids = tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids
    logprobs = model(ids).logits.log_softmax(-1)[0, -1, :24]
    found.append([ids[0].tolist(), model.generation_config.eos_token_id, logprobs.tolist()])
print(json.dumps([t.__version__, found]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not TRANSFORMERS_4.exists(), reason="needs transformers 4, which make test-slow installs")
def test_transformers_4_and_5_read_the_same_model(workshop, tmp_path):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512, "rope_theta": 70.0}
    layers = {"full_attention": 300.0, "sliding_attention": 20.0}
    local = {name: {"rope_type": "default", "rope_theta": theta} for name, theta in layers.items()}
    long = {"rope_type": "longrope", "rope_theta": 70.0, "short_factor": [3.0] * 4, "long_factor": [5.0] * 4}
    models = [
        save_tiny(tmp_path / "phi", "phi3", rope_parameters=long, original_max_position_embeddings=512),
        f"{save_tiny(tmp_path / 'llama', eos_token_id=2)} --model.rope_theta 50",
        f"{save_tiny(tmp_path / 'qwen', 'qwen3', rope_parameters=yarn)} --model.lora_rank 2",
        save_tiny(tmp_path / "gemma", "gemma3_text", rope_parameters=local, layer_types=list(layers)),
        save_family(tmp_path / "experts", "qwen3_moe"),
        save_with_own_head(tmp_path / "head"),
        "HuggingFaceTB/SmolLM2-135M-Instruct --model.rope_theta 40000 --model.lora_rank 1 --method sft",
    ]
    folders = []
    for number, model in enumerate(models):
        run = workshop.train(
            f"--model.path {model} --steps 1 --data.max_prompt_tokens 64", out=f"run-{number}"
        )
        folders += [run / "final", fest_fast.export(run / "checkpoints/1", tmp_path / f"out-{number}")]

    def read(path):
        command, environment = [sys.executable, "-c", READ, *folders], os.environ | {"PYTHONPATH": path}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    (four, older), (five, newer) = read(str(TRANSFORMERS_4)), read("")
    assert (four[:4], five[:2], older[2][1]) == ("4.57", "5.", [1, 2])
    for folder, ours, theirs in zip(folders, older, newer, strict=True):
        assert ours[:2] == theirs[:2] and ours[2] == pytest.approx(theirs[2], abs=1e-4), folder
    assert newer[::2] == newer[1::2]
