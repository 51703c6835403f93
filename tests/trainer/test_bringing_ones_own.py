"""Adapters, models in memory, several rewards, a reward's file, a method's settings, and epochs."""

import json
import shutil
import tomllib
from itertools import accumulate
from statistics import fmean

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from fest_fast import InputError, evaluate, export, train
from fest_fast.cli import main
from fest_fast.data.streams import Stream
from fest_fast.methods import Method, Prompt
from tests import rewards
from tests.tiny import load_recipe, tiny_model, tiny_tokenizer

from .replay import assert_replays
from .runs import assert_same_run, assert_same_weights, interrupted, json_lines

QUICK = {"method": "grpo", "log.tensorboard": False}
FLAGS = "--method grpo --log.tensorboard false"
UNMOVED = "--method sft --steps 1 --optim.lr 1e-30 --checkpoint.every 0"  # ends with the model that it read
IDS = torch.tensor([[0, 5, 7, 12, 6]])


def adapted(folder, **settings):
    torch.manual_seed(0)
    config = LoraConfig(r=2, init_lora_weights=False, **{"target_modules": ["q_proj", "up_proj"]} | settings)
    return get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config).eval()


def test_an_adapter_trains_resumes_exports_and_is_evaluated_as_its_merged_model(workshop, tiny_folder):
    model, adapter, merged = adapted(tiny_folder), workshop.folder / "adapter", workshop.folder / "merged"
    model.save_pretrained(adapter)
    model.merge_and_unload().save_pretrained(merged)
    tiny_tokenizer().save_pretrained(merged)
    flags = f"{FLAGS} --model.lora_rank 2 --loss.kl_coef 0.1"
    whole = workshop.train(flags, f"--model.path {merged} --steps 2", out="whole")
    for steps in (1, 2):
        run = workshop.train(flags, f"--model.path {adapter} --steps {steps}")
    assert_same_weights(run, whole)
    export(run / "checkpoints/2", workshop.folder / "exported/final")
    assert_same_weights(workshop.folder / "exported", whole)
    responses = []
    for path in (adapter, merged):
        settings = {"samples": 2, "max_tokens": 9, "engine": "transformers"}
        evaluate(path, workshop.held_out, settings, out=(out := workshop.folder / f"of-{path.name}"))
        responses.append(json_lines(out / "responses.jsonl"))
    assert responses[0] == responses[1]
    with pytest.raises(InputError, match="names no base model"):
        evaluate(run / "final/adapter", workshop.held_out)


@pytest.mark.filterwarnings("ignore")
def test_an_adapter_on_a_tied_head_computes_what_it_did_or_is_refused(workshop, tiny_folder, capsys):
    adapter = workshop.folder / "adapter"
    adapted(tiny_folder, target_modules=["lm_head"]).save_pretrained(adapter)  # merging moves both
    assert "computes something else" in workshop.refusal(capsys, "--model.path", adapter)
    model = adapted(tiny_folder, modules_to_save=["lm_head"])
    for parameter in filter(lambda x: x.requires_grad, model.parameters()):
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(adapter)
    loaded = AutoModelForCausalLM.from_pretrained(workshop.train(UNMOVED, "--model.path", adapter) / "final")
    torch.testing.assert_close(loaded(IDS).logits, model(IDS).logits)
    assert not loaded.config.tie_word_embeddings


def test_a_model_in_memory_is_left_alone_and_its_run_needs_it_no_more(workshop, unbroken):
    model, given = tiny_model().train(), {"out": workshop.folder / "run", "checkpoint.every": 1}
    before = model.config.to_dict(), {name: x.clone() for name, x in model.state_dict().items()}
    for steps in (1, 2):
        run = train(workshop.recipe, given | {"steps": steps}, model=model, tokenizer=tiny_tokenizer()).path
    assert model.training and model.config.to_dict() == before[0]
    torch.testing.assert_close(model.state_dict(), before[1], rtol=0, atol=0)
    with pytest.raises(InputError, match="other weights"):
        train(workshop.recipe, given, model=tiny_model(initializer_range=1.0), tokenizer=tiny_tokenizer())
    with pytest.raises(InputError, match="both be given"):
        train(workshop.recipe, given, model=model)
    run = run.rename(workshop.folder / "moved")
    assert main(["train", "fest-grpo", "--out", str(run), "--steps", "3"]) == 0
    assert_same_weights(run, unbroken())


def test_seeds_are_one_group_with_a_model_in_memory_and_a_rewards_file_in_two_places(workshop, capsys):
    given, runs = {"model": tiny_model(), "tokenizer": tiny_tokenizer()}, []
    for seed in (1, 2):
        (code := workshop.folder / f"private-{seed}").mkdir()
        (code / "r.py").write_text("def f(response, answer): return len(response) % 2")
        flags = QUICK | {"out": workshop.folder / f"seed-{seed}", "steps": 1, "seed": seed}
        flags |= {"eval.files": [workshop.held_out], "eval.samples": 1}
        runs.append(train(workshop.recipe, flags, reward=f"{code}/r.py:f", **given).path)
    page, table = workshop.folder / "page.html", workshop.folder / "table.csv"
    assert main(["report", *map(str, [*runs, "--against=tokens", "--out", page, "--csv", table])]) == 0
    assert '"seed-*",2,' in table.read_text()
    assert not any("private-" in path.read_text() for path in [page, *runs[0].glob("evals/1/*.json")])
    train(workshop.recipe, flags | {"steps": 2}, reward=f"{workshop.folder}/private-1/r.py:f", **given)


def test_a_run_that_began_from_a_folder_takes_no_model_in_memory(workshop, one_step):
    with pytest.raises(InputError, match="began from model"):
        train(workshop.recipe, {"out": one_step}, model=tiny_model(), tokenizer=tiny_tokenizer())
    assert not (one_step / "given-model").exists()


def test_a_folder_with_both_a_model_and_an_adapter_is_refused(workshop, tiny_folder, tmp_path, capsys):
    adapted(tiny_folder).save_pretrained(both := shutil.copytree(tiny_folder, tmp_path / "both"))
    assert "a whole model and an adapter" in workshop.refusal(capsys, "--model.path", both)


def test_luffys_demo_is_never_behind_its_group(workshop):
    flags = {"out": workshop.folder / "run", "method": "luffy", "steps": 1}
    run = train(workshop.recipe, flags, reward=lambda response, answer: 1 + rewards.coin(response, answer))
    assert 1 < assert_replays(run.path)[0]["demos/reward"] < 2


def test_a_peft_model_in_memory_keeps_its_adapters(workshop, tiny_folder):
    model, flags = adapted(tiny_folder), QUICK | {"out": workshop.folder / "run", "steps": 1}
    run = train(workshop.recipe, flags, model=model, tokenizer=tiny_tokenizer()).path
    kept = AutoModelForCausalLM.from_pretrained(run / "given-model")
    torch.testing.assert_close(kept(IDS).logits, model(IDS).logits)
    assert any("lora_A" in name for name in model.state_dict())


def test_a_list_of_rewards_is_summed_and_each_is_a_part(workshop):
    def short(completions, **_):
        return [0.5 * (len(each) < 12) for each in completions]

    def coin(response, answer):  # a name that is taken
        return {"reward": 1 / (answer != "9"), "words": len(response.split())}

    flags = QUICK | {"out": workshop.folder / "run", "steps": 1, "rollout.prompts": 10, "reward.right_at": 2}
    run = train(workshop.recipe, flags, reward=["tests.rewards:coin", short, coin])
    rows = json_lines(run.path / "rollouts/1.jsonl")
    for row in rows:
        parts, text = row.get("parts"), row["response"]
        if row["answer"] == "9":
            assert (row["reward"], parts) == (0, None)
        else:
            own = {"coin": rewards.coin(text, row["answer"]), "short": short([text])[0], "coin_3": 1}
            assert parts == own | {"coin_3/words": len(text.split())}
            assert row["reward"] == sum(own.values())
    (line,) = run.metrics
    assert (line["reward/coin_3"], line["verifier/error"]) == (1, 3)
    assert line["problems/all_wrong"] == 1 - len({row["group"] for row in rows if row["reward"] >= 2}) / 10


def test_a_rewards_file_is_found_from_any_folder_watched_and_guarded(workshop, monkeypatch, capsys):
    (code := workshop.folder / "my code").mkdir()
    (code / "beside.py").write_text("WORTH = 0.25")
    (file := code / "math.py").write_text("import beside, math\ndef f(r, a): return math.fabs(beside.WORTH)")
    monkeypatch.chdir(code)
    run = train(
        workshop.recipe, QUICK | {"out": workshop.folder / "run", "steps": 1}, reward="math.py:f"
    ).path
    monkeypatch.chdir(workshop.folder)
    file.write_text(file.read_text() + " * 2")
    resume = ["train", "grpo", "--out", "run", "--steps", "2"]
    assert main(resume) == 0
    metrics = json_lines(run / "metrics.jsonl")
    assert [(x["reward"], x.get("reward_changed")) for x in metrics] == [(0.25, None), (0.5, 1)]
    results = evaluate(run, workshop.held_out, {"samples": 1, "engine": "transformers"})
    assert results["benchmarks"]["data"]["reward"] == 0.5
    card = (export(run, "exported") / "README.md").read_text()
    assert '"math.py:f"' in card and "my code" not in card

    (run / "hook.py").write_text(f"open({str(workshop.folder / 'ran')!r}, 'w')\ndef f(r, a): return 1")
    stored = (run / "recipe.toml").read_text()
    for name in (f"{run}/hook.py", "math + run/hook.py"):
        (run / "recipe.toml").write_text(stored.replace(str(file), name))
        for command in (["eval", "run", str(workshop.held_out)], resume):
            assert main(command) == 2 and "code inside that folder" in capsys.readouterr().err
    (run / "hook.py").rename(run / "py.py")  # which a method's name reaches as a module
    (run / "recipe.toml").write_text(stored.replace('method = "grpo"', 'method = "run.py:f"'))
    assert main(["train", str(workshop.recipe), "--out", "run"]) == 2
    assert "code inside that folder" in capsys.readouterr().err
    assert not (workshop.folder / "ran").exists()


class Scaled(Method):
    settings = {"factor": 1.0, "label": "", "sizes": (1, 2)}  # noqa: RUF012

    def on_problems(self, part, tally):
        tally.add_values("factor", [self.recipe.own["factor"]])
        super().on_problems(part, tally)


def test_a_methods_own_settings_are_checked_stored_and_resumed(workshop, capsys):
    method = f"--method {__name__}:Scaled --log.tensorboard false"
    assert "did you mean own.factor?" in workshop.refusal(capsys, method, "--own.facter 2")
    assert "own.factor must be a number" in workshop.refusal(capsys, method, "--own.factor big")
    assert "no setting own.factor" in workshop.refusal(capsys, "--own.factor 2")
    run = workshop.train(method, "--own.factor 3 --own.label 007 --own.sizes 4 5 6 --steps 1")
    stored = tomllib.loads((run / "recipe.toml").read_text())["own"]
    assert stored == {"factor": 3.0, "label": "007", "sizes": [4, 5, 6]}
    assert "own.factor = 3.0, not 4.0" in workshop.refusal(capsys, method, "--own.factor 4")
    assert "with method = " in workshop.refusal(capsys, "--method grpo")
    assert [x["factor"] for x in json_lines(workshop.train(method, "--steps 2") / "metrics.jsonl")] == [3, 3]
    assert "own.factor = 3.0" in (export(run, workshop.folder / "exported") / "README.md").read_text()
    assert load_recipe(str(run / "recipe.toml"), ["--own.label", "x"]).own["sizes"] == (4, 5, 6)
    assert not load_recipe(str(run / "recipe.toml"), ["--method", "grpo"]).own


def test_a_run_in_epochs(workshop, capsys):
    run = workshop.train(FLAGS, "--epochs 0.5")  # of ten problems, four a step
    assert "step 2/2" in capsys.readouterr().out
    assert "finished run" in workshop.refusal(capsys, FLAGS, "--epochs 0.8")
    assert load_recipe(str(shutil.copy(run / "recipe.toml", workshop.folder / "copy.toml"))).epochs == 0.5
    assert len(json_lines(workshop.train(FLAGS, "--epochs 1.2") / "metrics.jsonl")) == 3
    assert main(["train", "grpo", "--out", str(run), "--steps", "4"]) == 0
    assert len(json_lines(run / "metrics.jsonl")) == 4


def test_a_file_with_both_steps_and_epochs_is_refused(workshop, capsys):
    workshop.recipe.write_text("epochs = 2" + workshop.recipe.read_text())
    assert "recipe.toml: steps and epochs" in workshop.refusal(capsys)


def test_sources_are_mixed_by_weight_across_a_resume_and_each_has_its_reward(workshop, capsys):
    long = {"problem": "so " * 20, "answer": "x"}  # which is left out
    rows = [{"problem": "so", "answer": "x"}, long, {"problem": "so so", "answer": "x"}]
    (few := workshop.folder / "few.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = f"{FLAGS} --data.problems {few} {workshop.folder}/dat*.jsonl --checkpoint.every 1 --steps 2"
    assert "no problem of its own" in workshop.refusal(
        capsys, f"--data.problems {few} {few} --data.weights 1 1 --method grpo"
    )
    for out, weights, share in (("plain", "", None), ("whole", "--data.weights 3 1", 9)):
        for line in json_lines(workshop.train(flags, weights, out=out) / "metrics.jsonl"):
            logged = json_lines(workshop.folder / f"{out}/rollouts/{line['step']}.jsonl")
            of_few, others = ([x["reward"] for x in logged if (x["answer"] == "x") == own] for own in (1, 0))
            assert share in (None, len(of_few))
            assert line.get("source/few/reward") == (fmean(of_few) if of_few else None)
            assert line["source/dat*/reward"] == fmean(others)
    interrupted(shutil.copytree(workshop.folder / "whole", workshop.folder / "run"), 1)
    for file in (few, workshop.folder / "data.jsonl"):
        file.unlink()
    assert_same_run(workshop.train(flags), workshop.folder / "whole")


@pytest.mark.parametrize("weights", [(), (1, 1, 1), (0.7, 0.29, 0.01), (1e-9, 5, 1e3)])
def test_each_source_keeps_its_share_and_its_passes(weights):
    sizes, prompts = {"a": 5, "b": 3, "c": 11}, [Prompt([n], "") for n in range(19)]
    drawn = [x for step in range(1, 101) for x in Stream(prompts, 7, (0, 0), sizes, weights).at(step)]
    assert len(drawn) == 700 and all(x.source == "abc"[(x.ids[0] >= 5) + (x.ids[0] >= 8)] for x in drawn)
    if not weights:
        assert [x.ids for x in drawn] == [x.ids for x in Stream(prompts, 700, (0, 0)).at(1)]
    for (name, size), weight in zip(sizes.items(), weights, strict=False):
        counts = accumulate(x.source == name for x in drawn)
        assert all(abs(count - n * weight / sum(weights)) < 1 for n, count in enumerate(counts, 1))
        own = [x.ids[0] for x in drawn if x.source == name]
        assert all(len(set(part := own[n : n + size])) == len(part) for n in range(0, len(own), size))


@pytest.mark.filterwarnings("ignore::UserWarning")  # peft looks for the base's config as it saves
def test_an_adapter_and_its_base_by_their_hub_names(workshop, tiny_folder, on_the_hub):
    shutil.copytree(tiny_folder, on_the_hub("us/base"))
    (model := adapted("us/base")).save_pretrained(on_the_hub("us/adapter"))
    loaded = AutoModelForCausalLM.from_pretrained(
        workshop.train(UNMOVED, "--model.path us/adapter") / "final"
    )
    torch.testing.assert_close(loaded(IDS).logits, model(IDS).logits)
    assert loaded.generation_config.eos_token_id == [1, 2]
