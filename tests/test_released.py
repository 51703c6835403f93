"""What commit a9ca6c5 released keeps working. Additions pass; nothing private is imported.

The values in released/*.json, and the run in trainer/released/a9ca6c5, came from that commit's own code, with
the run's paths made relative. This file passes there too. Never change them to make it pass here.
"""

import inspect
import json
import pkgutil
import shutil
import sys
import tomllib
from functools import reduce
from pathlib import Path

import pyarrow.json
import pyarrow.parquet
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.released import methods

ROOT = Path(__file__).parents[1]
NAMES, SIGNATURES, KEYS, NUMBERS = (
    json.loads((ROOT / f"tests/released/{name}.json").read_text())
    for name in ("names", "signatures", "recipe_keys", "numbers")
)
TINY = (
    "--model.path model --model.dtype float32 --data.problems data.jsonl --data.shots 4 --optim.lr 0.01 "
    "--data.max_prompt_tokens 16 --rollout.engine transformers --rollout.prompts 4 --rollout.demo_prompts 4 "
    "--rollout.group_size 2 --rollout.max_tokens 9 --log.tensorboard false"
)
NEEDS = {  # or they are refused
    "optim.final_lr": "--optim.lr 1",
    "loss.betas": "--method fest-dpo",
    "loss.dpo_coef": "--method fest-dpo",
    "loss.demo_coef": "--method hpt",
    "loss.refresh_every": "--method spin",
    **dict.fromkeys(("loss.queue_size", "optim.extra_lr", "optim.extra_max_grad_norm"), "--method relift"),
}
main = pkgutil.resolve_name(
    tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["fest-fast"]
)


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model_and_data(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT), *sys.path])
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/trainer/released", tmp_path / "here"))
    methods.seen.clear()


@pytest.fixture
def command(capsys):
    def run(line, *words, status=0):
        capsys.readouterr()
        ended, (out, err) = main([*line.split(), *words]), capsys.readouterr()
        assert ended == status, err
        return err if status else out

    return run


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def parameters(function):
    """Each as [name, kind], with its default if it has one."""
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [getattr(p.default, "__name__", p.default)])]
        for p in inspect.signature(function).parameters.values()
    ]


def assert_takes_the_same_calls(function, signature):
    released = parameters(eval(f"lambda {signature}: 0", {"centred_rewards": "centred_rewards"}))
    today = {name: (place, *rest) for place, (name, *rest) in enumerate(parameters(function))}
    for place, (name, kind, *default) in enumerate(released):
        assert name in today, f"{name} is gone from ({signature})"
        new_place, new_kind, *new_default = today.pop(name)
        assert (new_place, new_kind) == (place, kind) or kind == "KEYWORD_ONLY", f"{name} has moved"
        assert new_default == default or not default, f"{name} has another default"
    required = [name for name, (_, kind, *default) in today.items() if not default and "VAR_" not in kind]
    assert not required


@pytest.mark.parametrize("module", NAMES["exported"])
def test_public_names(module):
    found = pkgutil.resolve_name(module)
    assert set(NAMES["exported"][module]) <= set(found.__all__) & set(dir(found))


@pytest.mark.parametrize("name", SIGNATURES["imported"])
def test_signatures(name):
    assert_takes_the_same_calls(pkgutil.resolve_name(name), SIGNATURES["imported"][name])


def test_what_callers_unpack_catch_and_inherit():
    find = pkgutil.resolve_name
    assert find("fest_kernels:GRPOOutput")._fields == ("loss", "logprobs", "entropy")
    assert issubclass(find("fest_fast:InputError"), ValueError)
    assert {name: getattr(methods.Method, name) for name in NAMES["declared"]} == NAMES["declared"]
    with find("fest_fast.verifier:Verifier")() as verifier:
        (verdict,) = verifier.check([r"\boxed{1}"], ["1"])
    assert (verdict.correct, verdict.decided_by, verdict.reward, verdict.reason) == (True, "native", 1.0, "")


@pytest.mark.parametrize("dash", "_-")
def test_the_flags_of_data(command, dash):
    Path("named.csv").write_text("q,a,d\nsay 1,$1$,so 1\nsay 2,2,so so so 2\nsay say say say say 3,3,so\n")
    flags = (
        "--data.problem_column q --data.answer_column a --data.demo_column d --data.system_prompt so "
        "--data.max_prompt_tokens 8 --rollout.max_tokens 3 --reward.function math-strict --model model "
        "--data.clean_answers false --json"
    )
    assert list(map(json.loads, command("data named.csv " + flags.replace("_", dash)).splitlines())) == [
        {"problem": "say 1", "answer": "$1$", "demo": "so 1"},
        {"problem": "say 2", "answer": "2", "demo": ""},
    ]
    report = command("data builtin:sums --eval data.jsonl builtin:sums --eval ./data.jsonl")
    assert report.count("Overlap with") == 3


def test_the_flags_of_verify(command):
    Path("rows.jsonl").write_text(json.dumps({"answer": "9", "response": r"\boxed{6}, or better \boxed{9}"}))
    assert not json.loads(command("verify rows.jsonl --reward.function math-verify"))["correct"]
    assert json.loads(command("verify rows.jsonl --reward.function math-strict"))["correct"]


def test_the_flags_of_plan(command):
    flags = ["", "--device h100", "--device h200", "--gpus 2", "--mean-tokens 7", "--steps=7"]
    assert len({command(f"plan fest-grpo {TINY} --device gh200 {each}") for each in flags}) == len(flags)
    assert "fest-grpo" in command(f"plan fest-grpo {TINY}")


def test_the_flags_of_eval(command):
    shutil.copy("data.jsonl", "more.jsonl")
    command(
        "eval model data.jsonl more.jsonl --out scored --samples 2 --temperature 0.5 --max-tokens 3 "
        "--engine transformers --seed 1 --data.system_prompt so --data.problem_column problem "
        "--data.answer_column answer --data.clean_answers true --reward.function math-strict "
        "--reward.timeout 5 --model.dtype float32 --model.rope_theta 100 --model.max_positions 64 "
        "--rollout.batch_size 32"
    )
    results = json.loads(Path("scored/results.json").read_text())
    assert [results[key] for key in ("samples", "temperature", "max_tokens")] == [2, 0.5, 3]
    assert sorted(results["benchmarks"]) == ["data", "more"]


def test_every_recipe_method_key_and_kind_of_value_is_accepted(command):
    """A recipe that is accepted gets as far as looking for its model."""

    def refusal(recipe, *flags):
        return command(f"train {recipe}", *flags, "--model.path", "./absent", status=2)

    no_model = refusal("grpo")
    assert "absent" in no_model
    assert no_model not in (refusal("other"), refusal("grpo --steps 0"), refusal("grpo --other 1"))
    for name in NAMES["recipes"] + NAMES["methods"]:
        assert refusal(name) == no_model
    for name in NAMES["methods"]:
        assert refusal("quickstart --method", name) == no_model
    for key, about in KEYS.items():
        for value in about["accepts"]:
            Path("one.toml").write_text(f"{key} = {value}")
            words = [word.strip('"') for word in value.strip("[]").split(", ")]
            base = "--eval.files data.jsonl" * (key == "eval.every")
            base += "--method fest-grpo" * (
                key == "rollout.group_size"
            )  # GRPO learns nothing from a group of 1
            base += f" {NEEDS.get(key, '')}"
            assert refusal(f"one.toml {base}") == no_model, (key, value)
            assert refusal(f"grpo {base} --{key.replace('_', '-')}", *words) == no_model, (key, value)


def test_every_default_as_a_method_sees_it(command):
    def given(flags=""):
        line = f"train empty.toml --method tests.released.methods:StopsAtOnce {flags}"
        assert "stopped at once" in command(line, status=2)
        return {key: reduce(getattr, key.split("."), methods.seen["recipe"]) for key in KEYS}

    Path("empty.toml").touch()
    shutil.copytree("model", KEYS["model.path"]["default"])
    pyarrow.parquet.write_table(pyarrow.json.read_json("data.jsonl"), KEYS["data.problems"]["default"])
    defaults = {key: about["default"] for key, about in KEYS.items()}
    automatic = [key for key in KEYS if defaults[key] == "auto"]
    values = given()
    assert values == given(" ".join(f"--{key} auto" for key in automatic))
    data = str(Path(defaults["data.problems"]).absolute())
    defaults |= {key: values[key] for key in [*automatic, "method"]}
    defaults |= {"out": "runs/StopsAtOnce", "data.problems": data, "data.demos": data}
    assert json.loads(json.dumps(values)) == json.loads(json.dumps(defaults))
    assert KEYS["method"]["default"] in command(f"plan empty.toml {TINY}")


def test_a_method_with_advantages_of_its_own(command):
    """Every reward is 0, and the second update is off-policy."""
    command(f"train grpo {TINY} --method tests.released.methods:OwnAdvantages --steps 1 --out run")
    for owner, names in NAMES["attributes"].items():
        assert [name for name in names if not hasattr(methods.seen[owner], name)] == [], owner
    for name, signature in SIGNATURES["given_to_a_method"].items():
        owner, attribute = name.split(".")
        assert_takes_the_same_calls(getattr(methods.seen[owner], attribute), signature)

    def logprobs(model, rollout):
        logits = model(torch.tensor([rollout.prompt + rollout.response[:-1]])).logits[0]
        every = logits[len(rollout.prompt) - 1 :].log_softmax(-1)
        return every[range(len(every)), rollout.response], -(every.exp() * every).sum()

    old, model, norms = *(AutoModelForCausalLM.from_pretrained("model") for _ in range(2)), []
    for weights, groups in methods.seen["updates"]:
        model.load_state_dict(weights, strict=False)
        model.zero_grad()
        pairs = [pair for g in groups for pair in zip(g.rollouts, methods.by_place(g), strict=True)]
        tokens = sum(len(rollout.response) for rollout, _ in pairs)
        for rollout, advantage in pairs:
            new, entropy = logprobs(model, rollout)
            ratio = (new - logprobs(old, rollout)[0].detach()).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.3) * advantage).sum()
            (-4 * gain / (len(pairs) * 9) - 1e-4 * entropy / tokens).backward()
        norms.append(float(torch.cat([p.grad.flatten() for p in model.parameters()]).norm()))
    assert json_lines("run/metrics.jsonl")[0]["grad_norms"] == pytest.approx(norms, rel=1e-4)


@pytest.mark.parametrize("method", NUMBERS)
def test_a_methods_calls_give_the_releases_numbers(command, method):
    flags = f"--method tests.released.methods:{method} --steps {len(NUMBERS[method])}"
    command(f"train grpo {TINY} {flags} --optim.updates_per_step 1 --optim.final_lr constant --out run")
    for today, released in zip(json_lines("run/metrics.jsonl"), NUMBERS[method], strict=True):
        for key, value in released.items():
            assert today[key] == pytest.approx(value, rel=1e-4, abs=1e-5), (today["step"], key)


def test_a_stopped_run_is_reported_on_resumed_and_evaluated(command):
    """SIGTERM stopped it in step 3 of 4, with evaluations of steps 0 and 2."""
    run = Path("a9ca6c5")
    kept = {path: path.read_bytes() for path in [*run.glob("evals/2/*"), *run.glob("rollouts/*")]}
    before = json_lines(run / "metrics.jsonl")
    command(f"report {run}")
    assert "resuming after step 2" in command(f"train {run}/recipe.toml")
    after = json_lines(run / "metrics.jsonl")
    assert [line["step"] for line in after] == [1, 2, 3, 4]
    assert set(before[1]) <= set(after[3])
    assert [line["grad_norms"] for line in after[:2]] == [line["grad_norms"] for line in before]
    assert {path: path.read_bytes() for path in kept} == kept
    command(f"eval {run} data.jsonl --engine transformers")
    released, *later = (json.loads(p.read_text()) for p in sorted(run.glob("evals/[24]*/results.json")))
    assert len(later) == 2
    for results in later:
        assert results["suite"] == released["suite"]  # so the scores can be compared
        assert set(released) <= set(results)
    command(f"report {run}/evals/2 {run} --out both.html")
    assert all("<svg" in Path(page).read_text() for page in ("report.html", "both.html"))
