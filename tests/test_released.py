"""What the last release's manual shows keeps working, on a tiny model. Nothing private is imported.

released/manual.md is from that release's docs, and released/numbers.json from its own code. Never change them
to make a test pass.
"""

import inspect
import json
import pkgutil
import re
import shutil
import subprocess
import sys
import threading
from contextlib import chdir
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import groupby
from pathlib import Path

import pyarrow.json
import pyarrow.parquet
import pytest
import torch
from transformers import AutoModelForCausalLM

from fest_fast.cli import main
from tests.released import methods
from tests.released.manual import PAGES, SETTINGS, commands, snippets

ROOT = Path(__file__).parents[1]
TINY = {
    "model.path": "model",
    "model.dtype": "float32",
    "data.problems": "data.jsonl",
    "data.shots": 4,
    "data.max_prompt_tokens": 16,
    "rollout.engine": "transformers",
    "rollout.prompts": 4,
    "rollout.demo_prompts": 4,
    "rollout.group_size": 2,
    "rollout.max_tokens": 9,
    "optim.lr": 0.01,
    "log.tensorboard": "false",
    "steps": 1,
}
# What the manual's commands name. A folder here comes before a model of that name on the hub.
MODELS = "MODEL Qwen/Qwen2.5-Math-1.5B Qwen/Qwen2.5-Math-7B Qwen/Qwen2.5-32B Qwen/Qwen2.5-1.5B-Instruct"
FILES = "train test aime24 math500 mmlu-pro benchmarks six-benchmarks extra shards/0"
# These pages train on a GPU or on the paper's data, so their recipes are only read.
TOO_LARGE = ("experiments", "gh200", "recipes", "sampling")
CHANGED_DEFAULTS = {"optim.final_lr", "data.keep_system_messages"}  # CHANGELOG.md has a step for each

NAMES = {
    "fest_fast": "InputError Run RunError Stopped evaluate export train",
    "fest_fast.verifier": "Verdict Verifier",
    "fest_fast.methods": "Group Method Part Prompt Rollout Step Tally Trace centred_rewards",
    "fest_kernels": "GRPOOutput LossOutput reference "
    "grpo_loss sequence_logratios sequence_loss token_logprobs",
    "fest_kernels.reference": "grpo_loss sequence_logratios sequence_loss token_logprobs",
}
OF_THE_HEAD = "*, bias=None, softcap=None, temperature=1.0, backend='auto', workspace_bytes=None"
SIGNATURES = {
    "fest_fast:train": "recipe, flags=None, *, problems=None, demos=None, reward=None, method=None",
    "fest_fast:evaluate": "model, files, flags=None, *, reward=None, out=None",
    "fest_fast:export": "run, out, *, step=None, dtype='float32', base=None",
    "fest_fast.verifier:Verifier": "function='math', *, timeout=10.0, workers=None, right_at=1.0, "
    "concurrency=64, memory_gib=None",
    "fest_fast.verifier:Verifier.check": "self, responses, answers, rows=None",
    "fest_kernels:token_logprobs": f"hidden, weight, targets, {OF_THE_HEAD}",
    "fest_kernels:grpo_loss": "hidden, weight, targets, old_logprobs, advantages, "
    f"clip_low=0.2, clip_high=0.3, scale=1.0, entropy_scale=0.0, {OF_THE_HEAD}, weight_grad=None",
    "fest_kernels:sequence_loss": "hidden, weight, targets, cu_seqlens, loss, "
    f"{OF_THE_HEAD}, weight_grad=None",
    "fest_kernels:sequence_logratios": "hidden, weight, targets, ref_logprobs, cu_seqlens, "
    f"return_entropy=False, {OF_THE_HEAD}",
}


def tiny(but=""):
    """As flags, without those that the text `but` names."""
    return " ".join(f"--{key} {value}" for key, value in TINY.items() if f"--{key} " not in but)


def words_of(line):
    """With the shell's quotes, braces and globs."""
    return subprocess.check_output(["bash", "-c", rf"printf '%s\n' {line}"], text=True).splitlines()


@pytest.fixture(scope="module")
def users_folder(tmp_path_factory):
    with chdir(shutil.copytree(ROOT / "tests/trainer/released", tmp_path_factory.mktemp("user") / "here")):
        for name in ("Qwen", "shards"):
            Path(name).mkdir()
        for name in MODELS.split():
            shutil.copytree("model", name)
        for name in FILES.split():
            shutil.copy("data.jsonl", f"{name}.jsonl")
            pyarrow.parquet.write_table(pyarrow.json.read_json("data.jsonl"), f"{name}.parquet")
        Path("rows.jsonl").write_text(json.dumps({"answer": "9", "response": r"\boxed{9}"}))
        Path("my.toml").touch()
        Path("recipe.toml").touch()
        Path("focal.py").write_text(snippets("own-method", "python")[0])
        Path("reward.py").write_text(snippets("own-task", "python")[0])
        watched = "--eval.files held-out.jsonl --eval.keep_best true --eval.samples 2"
        assert main(f"train fest-grpo {tiny()} {watched} --out finished".split()) == 0
        return Path.cwd()


@pytest.fixture(autouse=True)
def in_a_copy_of_the_users_folder(users_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT), *sys.path])
    monkeypatch.chdir(shutil.copytree(users_folder, tmp_path / "here"))
    yield
    sys.modules.pop("focal", None)


@pytest.fixture
def command(capsys):
    def run(line, status=0):
        capsys.readouterr()
        try:
            ended = main(words_of(line))
        except SystemExit as leaving:  # after --help
            ended = leaving.code
        out, err = capsys.readouterr()
        assert ended == status, f"{line}: {err}"
        return err if status else out

    return run


@pytest.fixture
def accept(command):
    """A recipe that is accepted gets as far as looking for its model."""

    def refusal(line):
        return command(f"{line} --model.path ./absent", status=2)

    no_model = refusal("train grpo")
    assert "absent" in no_model
    assert no_model not in map(refusal, ("train other", "train grpo --steps 0", "train grpo --other 1"))

    def accept(line):
        assert refusal(line) == no_model, line

    return accept


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def provide_the_runs_read_by(line):
    for word in words_of(re.sub(r"--out \S+|runs/\*", "", line)):
        run = re.sub(r"/best$|/checkpoints/1$", "", word)
        if run.startswith("runs/") and not Path(run).exists():
            shutil.copytree("finished", run)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_a_pages_commands(page, command, accept):
    for shown in commands(page):
        line = re.sub(r"^fest-fast |^torchrun .* fest_fast | > \S+$", "", shown)
        line = re.sub(r"(--step |checkpoints/)200", r"\g<1>1", line)
        provide_the_runs_read_by(line)
        if line == "train --help":
            assert "--optim.lr" in command(line)
        elif line.startswith("train") and page in TOO_LARGE:
            accept(line)
        elif line.startswith("train"):
            line += " --steps 2" if "--start_from" in line else ""
            if "--out" not in line:
                shutil.rmtree("runs", ignore_errors=True)  # each such command is an example by itself
            assert "The trained model is in" in command(f"{line} {tiny(but=line)}")
        elif line.startswith("eval"):
            assert "avg@" in command(f"{line} --max-tokens 2 --engine transformers")
        elif line.startswith("export"):
            command(line)
            AutoModelForCausalLM.from_pretrained("my-model")
            shutil.rmtree("my-model")
        elif line.startswith("plan") and "--device" not in line:
            assert "It fits" in command(f"{line} --device gh200")  # or it measures a GPU that is here
        else:
            assert command(line)


def test_the_recipe_files(command, accept):
    for page in ("evaluating", "sampling"):
        Path("my.toml").write_text(*snippets(page, "toml"))
        accept("train my.toml")
    Path("my.toml").write_text(*snippets("data", "toml"))
    command(f"train my.toml {tiny(but='--data.problems ')}")


def test_every_setting_keeps_its_default_and_its_words(command, accept):
    listed = re.findall(r"(?m)^  --(\S+) (.*)\n +(.*)", command("train --help"))
    today = {key: (default, about) for key, default, about in listed}
    assert len(SETTINGS) == 102
    for key, default, words in SETTINGS:
        assert today[key][0] == default or key in CHANGED_DEFAULTS, key
        assert all(word in today[key][1] for word in words.split()), key
    Path("my.toml").write_text("".join(f"{key} = {default}\n" for key, default, _ in SETTINGS))
    accept("train my.toml")
    for name in ("dapo", "gspo", "cispo", "dr-grpo"):
        accept(f"train {name}")


@pytest.mark.parametrize("page", ["README", "python"])
def test_training_from_python(page):
    """The snippets leave `flags`, `rows` and `my_reward` to the reader."""
    rows = [{"problem": f"say {n}", "answer": n, "demo": f"{n} so"} for n in range(10)]
    flags = {key: value for key, value in TINY.items() if key != "data.problems"} | {"log.tensorboard": False}
    small = "".join(f"{key} = {json.dumps(value)}\n" for key, value in flags.items())
    Path("small.toml").write_text(small)  # in place of the paper's sizes
    shutil.copytree("model", "my-model")
    names = {"rows": rows, "flags": flags, "my_reward": lambda response, answer: len(response) % 2}
    exec(snippets(page, "python")[0].replace('"fest-grpo"', '"small.toml"'), names)
    assert names["run"].metrics == json_lines(names["run"].path / "metrics.jsonl")
    assert names["results"]["samples"] == 4 and 0 <= names["results"]["mean"]["avg"] <= 1


def test_the_verifier_from_python():
    exec(*snippets("verifier", "python"), names := {})
    (verdict,) = names["verdicts"]
    assert (verdict.correct, verdict.decided_by, verdict.reward) == (True, "native", 1.0)
    assert not verdict.reason and not verdict.parts


def test_a_row_and_a_reward_of_ones_own(command):
    Path("rows.jsonl").write_text(*snippets("own-task", "json"))
    assert "1 of 1 demos pass" in command("data rows.jsonl --reward.function reward:reward")
    Path("every.py").write_text(snippets("own-task", "python")[1].replace("...", "return len(response_ids)"))
    command(f"train grpo {tiny()} --reward.function every:reward --out run")
    rollouts = json_lines("run/rollouts/1.jsonl")
    assert [row["reward"] for row in rollouts] == [len(row["response_ids"]) for row in rollouts]


def test_a_reward_that_calls_a_service(command, monkeypatch):
    class Service(BaseHTTPRequestHandler):
        """Runs nothing: it echoes a program that does not say "fail"."""

        def do_POST(self):
            code = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["code"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"stdout": "" if "fail" in code else code}).encode())

    Path("service.py").write_text(snippets("own-task", "python")[2])
    Path("rows.jsonl").write_text(json.dumps({"answer": "", "response": "", "tests": ["pass", "fail"]}))
    with HTTPServer(("127.0.0.1", 0), Service) as server:
        monkeypatch.setenv("SANDBOX_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            assert json.loads(command("verify rows.jsonl --reward.function service:reward"))["reward"] == 0.5
        finally:
            server.shutdown()


def test_public_names():
    for module, names in NAMES.items():
        found = pkgutil.resolve_name(module)
        assert set(names.split()) <= set(found.__all__) & set(dir(found)), module


def parameters(function):
    """Each as [name, kind], with its default if it has one."""
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [p.default])]
        for p in inspect.signature(function).parameters.values()
    ]


@pytest.mark.parametrize("path", SIGNATURES)
def test_a_function_takes_the_same_calls(path):
    function, signature = pkgutil.resolve_name(path), SIGNATURES[path]
    released = parameters(eval(f"lambda {signature}: 0"))
    today = {name: (place, *rest) for place, (name, *rest) in enumerate(parameters(function))}
    for place, (name, kind, *default) in enumerate(released):
        assert name in today, f"{name} is gone from ({signature})"
        new_place, new_kind, *new_default = today.pop(name)
        assert (new_place, new_kind) == (place, kind) or kind == "KEYWORD_ONLY", f"{name} has moved"
        assert new_default == default or not default, f"{name} has another default"
    required = [name for name, (_, kind, *default) in today.items() if not default and "VAR_" not in kind]
    assert not required


def test_the_flags_of_data(command):
    Path("named.csv").write_text("q,a,d\nsay 1,$1$,so 1\nsay 2,2,so so so 2\nsay say say say say 3,3,so\n")
    flags = (
        "--data.problem_column q --data.answer_column a --data.demo_column d --data.system_prompt so "
        "--data.max_prompt_tokens 8 --rollout.max_tokens 3 --reward.function math-strict --model model "
        "--data.clean_answers false --json"
    )
    assert list(map(json.loads, command(f"data named.csv {flags}").splitlines())) == [
        {"problem": "say 1", "answer": "$1$", "demo": "so 1"},
        {"problem": "say 2", "answer": "2", "demo": ""},
    ]
    report = command("data builtin:sums --eval data.jsonl builtin:sums --eval ./data.jsonl")
    assert report.count("Overlap with") == 3


def test_the_flags_of_eval(command):
    shutil.copy("data.jsonl", "more.jsonl")
    command(
        "eval model data.jsonl more.jsonl --out scored --samples 2 --temperature 0.5 --max-tokens 3 "
        "--engine transformers --seed 1 --data.system_prompt so --data.problem_column problem "
        "--data.answer_column answer --data.clean_answers true --reward.function math-strict "
        "--reward.timeout 5 --model.dtype float32 --model.rope_theta 100 --model.max_positions 64 "
        "--rollout.batch_size 32 --top-p 0.9"
    )
    results = json.loads(Path("scored/results.json").read_text())
    assert [results[key] for key in ("samples", "temperature", "max_tokens")] == [2, 0.5, 3]
    assert sorted(results["benchmarks"]) == ["data", "more"]


def test_what_a_method_is_given(command):
    command(f"train grpo {tiny()} --method tests.released.methods:EachAttribute --out run")
    (metrics,) = json_lines("run/metrics.jsonl")
    logged = [metrics[key] for key in ("policy_scale", "trace_scale", "entropy_scale", "groups")]
    assert logged == pytest.approx([1, 1, 1, 8])


def test_a_method_with_advantages_of_its_own(command):
    """Every reward is 0, and the second update is off-policy."""
    methods.weights_by_update.clear()
    command(f"train grpo {tiny()} --method tests.released.methods:OwnAdvantages --out run")

    def logprobs(model, row):
        prompt, response = row["prompt_ids"], row["response_ids"]
        every = model(torch.tensor([prompt + response[:-1]])).logits[0, len(prompt) - 1 :].log_softmax(-1)
        return every[range(len(every)), response], -(every.exp() * every).sum()

    old, model, norms = *(AutoModelForCausalLM.from_pretrained("model") for _ in range(2)), []
    for update, weights in enumerate(methods.weights_by_update):
        model.load_state_dict(weights, strict=False)
        model.zero_grad()
        rows = [row for row in json_lines("run/rollouts/1.jsonl") if row["update"] == update]
        groups = [list(group) for _, group in groupby(rows, lambda row: row["group"])]
        advantages = [advantage for group in groups for advantage in methods.by_place(group)]
        tokens = sum(len(row["response_ids"]) for row in rows)
        for row, advantage in zip(rows, advantages, strict=True):
            new, entropy = logprobs(model, row)
            ratio = (new - logprobs(old, row)[0].detach()).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.3) * advantage).sum()
            (-4 * gain / (len(rows) * 9) - 1e-4 * entropy / tokens).backward()
        norms.append(float(torch.cat([p.grad.flatten() for p in model.parameters()]).norm()))
    assert json_lines("run/metrics.jsonl")[0]["grad_norms"] == pytest.approx(norms, rel=1e-4)


def test_a_methods_calls_give_the_releases_numbers(command):
    numbers = json.loads((ROOT / "tests/released/numbers.json").read_text())
    flags = f"--method tests.released.methods:EachCall --steps {len(numbers)} --optim.updates_per_step 1"
    command(f"train grpo {tiny(but=flags)} {flags} --optim.final_lr constant --out run")
    for today, released in zip(json_lines("run/metrics.jsonl"), numbers, strict=True):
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
