"""TRL's and verl's settings in docs/recipes.md, and what a mistyped or foreign name is answered with."""

import re
import tomllib
from pathlib import Path

import pytest
import torch

import fest_fast
from fest_fast import InputError
from fest_fast.cli import main
from fest_fast.model.optimizer import Optimizer
from fest_fast.recipe.schema import SETTINGS
from fest_fast.recipe.suggestions import ELSEWHERE
from tests.trainer.conftest import tiny_folder, workshop  # noqa: F401
from tests.trainer.parts import sweep
from tests.trainer.runs import json_lines

PAGE = (Path(__file__).parents[1] / "docs/recipes.md").read_text().split("## From TRL and verl\n")[1]
ROWS = [line.strip("| ").split(" | ") for line in PAGE.splitlines() if line.startswith("| `")]
SIZES = {"num_generations": 3, "max_completion_length": 9, "max_steps": 3, "learning_rate": 0.01}
SIZES |= {"per_device_train_batch_size": 6, "gradient_accumulation_steps": 2, "lr_scheduler_type": "constant"}
SIZES |= {"adam_epsilon": 1e-4}  # or Adam turns rounding in a vanishing gradient into a whole step
TWO_UPDATES = {"gradient_accumulation_steps": 1, "steps_per_generation": 2, "max_steps": 4}
TWO_UPDATES |= {"per_device_train_batch_size": 15}
CONFIGURATIONS = {
    "defaults": {},
    "grpo": {"loss_type": "grpo", "beta": 0.3, "temperature": 0.7, "lr_scheduler_type": "cosine"}
    | {"adam_beta1": 0.5, "adam_beta2": 0.6, "max_grad_norm": 0.3},
    "dr_grpo": {"loss_type": "dr_grpo", "scale_rewards": "none", "epsilon": 0.1, "epsilon_high": 0.6}
    | {"entropy_coef": 0.1, "mask_truncated_completions": True, **TWO_UPDATES},
    "gspo": {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 0.05, **TWO_UPDATES},
    # Clipping every gradient removes the difference of scale that the page tells of.
    "cispo": {"loss_type": "cispo", "epsilon_high": 1.1, "max_grad_norm": 0.01, **TWO_UPDATES},
}


def carried_over(theirs):
    (start,) = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    flags = {}
    for name, entry in tomllib.loads(start).items():
        flags |= (
            {f"{name}.{key}": x for key, x in entry.items()} if isinstance(entry, dict) else {name: entry}
        )
    for row in ROWS:
        if "==" not in row[0] or eval(row[0].strip("`"), {}, theirs):
            flags |= {key: eval(x, {}, theirs) for key, x in re.findall(r"`([\w.]+) = (.*?)`", row[-1])}
    return flags


@pytest.mark.parametrize("name", sweep(CONFIGURATIONS, ["defaults", "grpo", "dr_grpo"]))
def test_a_trl_configuration_carried_over_gives_trls_gradients(workshop, tiny_folder, monkeypatch, name):  # noqa: F811
    """Of whole runs: we sample, and TRL trains on those rollouts in our order."""
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    from transformers import TrainerCallback

    quiet = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    config = trl.GRPOConfig(workshop.folder / "trl", **quiet, **SIZES | CONFIGURATIONS[name])
    ours, theirs, update = [], [], Optimizer.update

    def watched(self, step):
        ours.append(self.gradient.cpu() * min(config.max_grad_norm / (float(self.gradient.norm()) + 1e-6), 1))
        return update(self, step)

    monkeypatch.setattr(Optimizer, "update", watched)
    flags = {"model.path": tiny_folder, "model.dtype": "float32", "rollout.engine": "transformers"}
    flags |= {"out": workshop.folder / "run", "data.problems": workshop.folder / "data.jsonl"}
    run = fest_fast.train("grpo", flags | carried_over(vars(config)), reward="tests.rewards:coin")
    steps = [json_lines(run.path / f"rollouts/{line['step']}.jsonl") for line in run.metrics]

    class Watch(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            theirs.append(torch.cat([parameter.grad.flatten() for parameter in model.parameters()]))

    def rollouts(prompts, trainer):
        ids = {"prompt_ids": "prompt_ids", "completion_ids": "response_ids"}
        return {key: [row[column] for row in steps[0]] for key, column in ids.items()} | {"logprobs": None}

    monkeypatch.setattr("trl.trainer.grpo_trainer.shuffle_sequence_dict", lambda batch: batch)
    trl.GRPOTrainer(
        str(tiny_folder),
        reward_funcs=lambda **_: [float(row["reward"]) for row in steps.pop(0)],
        args=config,
        train_dataset=datasets.Dataset.from_dict({"prompt": [""] * 40}),
        rollout_func=rollouts,
        callbacks=[Watch()],
    ).train()
    assert len(ours) == len(theirs) == config.max_steps and not steps
    for mine, expected in zip(ours, theirs, strict=True):
        assert (mine - expected).norm() < 1e-4 * expected.norm()


def test_the_page_names_real_settings_and_agrees_with_the_suggestions():
    named = {key for row in ROWS for key in re.findall(r"`(\w+\.\w+)", row[-1])}
    assert named | ELSEWHERE.keys() <= SETTINGS.keys()
    for ours, theirs in ELSEWHERE.items():
        for name in theirs.split():
            beside = (row[-1] for row in ROWS if name.split(".")[-1] in " ".join(row[:-1]))
            assert any(f"`{ours}" in cell for cell in beside), name


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("loss.beta", "loss.kl_coef"),
        ("beta", "loss.kl_coef"),
        ("loss.betass", "loss.betas"),
        ("optim.betas", "optim.adam_betas"),
        ("num_generations", "rollout.group_size"),
        ("actor_rollout_ref.rollout.n", "rollout.group_size"),
        ("actor.lr", "optim.lr"),
        ("actor_rollout_ref.actor.entropy_coeff", "loss.entropy_coef"),
        ("temprature", "rollout.temperature"),
        ("temperature", "rollout.temperature"),
        ("evl.temperature", "eval.temperature"),
        ("step", "steps"),
        ("xyzzy", None),
    ],
)
def test_a_mistyped_key_in_flags_a_file_and_python(tmp_path, capsys, key, meant):
    (tmp_path / "my.toml").write_text(".".join(key.split(".")[-2:]) + " = 1\n")
    assert main(["train", "grpo", f"--{key}", "1"]) == main(["plan", str(tmp_path / "my.toml")]) == 2
    with pytest.raises(InputError) as refusal:
        fest_fast.train("grpo", {key: 1})
    messages = [*capsys.readouterr().err.splitlines(), str(refusal.value)]
    assert [re.findall(r"did you mean (\S+)\?", x) for x in messages] == [[meant] if meant else []] * 3


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("train grpo data.train_files=a", "write --section.key VALUE; did you mean data.problems?"),
        ("plan grpo --devise h100", "--devise; did you mean --device?"),
        ("eval m f --sample 2", "--sample; did you mean --samples?"),
        ("export a b --dtyp float16", "--dtyp; did you mean --dtype?"),
        ("data f --max_completion_length 9", "did you mean --rollout.max_tokens?"),
    ],
)
def test_a_mistyped_option(capsys, line, hint):
    assert main(line.split()) == 2 and hint in capsys.readouterr().err


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"fest-fast {fest_fast.__version__}\n"
