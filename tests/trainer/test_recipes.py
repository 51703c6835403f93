import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoConfig

from fest_fast.cli import main
from fest_fast.methods.registry import METHODS
from tests.tiny import load_recipe

from .runs import settings

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "betas", "rates"),
    [
        ("fest-grpo", (0.005, 0.01, 0.05), (1e-5, "auto")),
        ("fest-dpo", (0.1, 0.01, 0.01), (1e-5, "auto")),
        ("grpo", (0.005, 0.01, 0.05), (5e-6, "constant")),
    ],
)
def test_shipped_recipes_have_the_papers_settings(name, betas, rates):
    recipe = load_recipe(name)
    loss, optim, rollout = recipe.loss, recipe.optim, recipe.rollout
    assert (recipe.method, recipe.steps, recipe.out, recipe.data.shots) == (name, 600, f"runs/{name}", 128)
    assert (loss.betas, loss.policy_scale, loss.entropy_coef, loss.dpo_coef) == (betas, 4, 1e-4, 0.01)
    assert (optim.lr, optim.final_lr, optim.decay_steps, optim.updates_per_step) == (*rates, 714, 2)
    assert (rollout.prompts, rollout.demo_prompts, rollout.group_size, rollout.max_tokens) == (
        128,
        128,
        8,
        8192,
    )
    assert load_recipe("fest-grpo", ["--method", name]) == recipe


def test_the_paper_recipe_has_the_papers_own_choices():
    paper, usual = (load_recipe(name).values() for name in ("paper", "fest-grpo"))
    assert {key: value for key, value in paper.items() if value != usual[key]} == {
        "model.rope_theta": 40_000,
        "model.max_positions": 16_384,
        "data.keep_system_messages": False,
        "reward.function": "math-verify",
    }


def test_the_version_is_the_changelogs(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    version = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert capsys.readouterr().out == f"fest-fast {version}\n"


def test_the_papers_model_gets_the_papers_rope(workshop, unbroken, tiny_folder, on_the_hub):
    plain, start = (AutoConfig.from_pretrained(folder) for folder in (unbroken() / "final", tiny_folder))
    assert plain.rope_parameters == start.rope_parameters
    shutil.copytree(tiny_folder, on_the_hub("Qwen/Qwen2.5-Math-1.5B"))
    run = workshop.train("--model.path Qwen/Qwen2.5-Math-1.5B --method sft --steps 1")
    config = AutoConfig.from_pretrained(run / "final")
    assert (config.rope_parameters["rope_theta"], config.max_position_embeddings) == (40_000, 16_384)


@pytest.mark.parametrize("flags", ["--loss.betas 1 2 3", "--loss.betas=1,2,3", "--loss.betas [1, 2, 3.0]"])
def test_a_list_on_the_command_line(flags):
    assert load_recipe("fest-dpo", flags.split()).loss.betas == (1.0, 2.0, 3.0)


def test_a_written_recipe_reads_back_the_same(workshop, tmp_path, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    monkeypatch.chdir(tmp_path)
    flags = ["--data.system-prompt", 'In \\boxed{} "é" 🙂\n\x7f', "--out", "12"]
    flags += ["--optim.max_grad_norm", "inf", "--method", "sft", "--steps", "1"]
    assert main(["train", str(workshop.recipe), *flags]) == 0
    Path("r.toml").write_text("\ufeff" + Path("12/recipe.toml").read_text())
    asked, read = load_recipe(str(workshop.recipe), flags).values(), load_recipe("r.toml").values()
    assert read == {key: read[key] if value == "auto" else value for key, value in asked.items()}


def test_the_manual_and_the_help_show_every_setting(unbroken, capsys):
    script = runpy.run_path(ROOT / "scripts/recipe_table.py")
    assert (ROOT / "docs/recipes.md").read_text() == script["page_with_table"]()
    stored = settings(unbroken())
    capsys.readouterr()
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    parts = capsys.readouterr().out.split("\n\n")
    listed = {x.split("\n")[0]: re.findall(r"(?m)^  --(\S+) .*\n      \S", x) for x in parts}
    first, *rest = filter(None, listed.values())
    assert len(first) == 12 and {"model.path", "data.problems", "optim.lr"} < set(first)
    assert sorted(key for keys in (first, *rest) for key in keys) == sorted(stored)
    assert listed["more, of [checkpoint]:"] == [x for x in stored if x.startswith("checkpoint.")]


def test_the_shipped_problems_are_what_their_script_makes():
    made = subprocess.check_output([sys.executable, ROOT / "scripts/make_sums.py"], text=True)
    assert made == (ROOT / "fest_fast/recipes/sums.jsonl").read_text()


def test_every_experiment_in_the_manual_is_a_recipe_with_a_folder_of_its_own():
    folders = []
    for line in (ROOT / "docs/gh200.md").read_text().splitlines():
        if command := re.search(r"`fest-fast train (.*?)`", line):
            values = re.search(r" in `(.*?)`", line)
            for value in values[1].split() if values else [""]:
                name, *flags = re.sub(r"\$\w", value, command[1]).split()
                folders.append(load_recipe(name, flags).out)
    assert len(set(folders)) == len(folders)
    assert {f"runs/{method}" for method in METHODS if method != "distill"} < set(folders)
