"""The README's commands, with every default but for the run's size. `make test-stacks` runs it on each stack.

Where vLLM is installed it is the default engine, and changes its process as it does on a GPU.
"""

import json
import signal
import time
from importlib.util import find_spec

import pytest
from transformers import AutoModelForCausalLM

from tests.forks import PRELOADED
from tests.tiny import save_tiny

from .replay import assert_replays
from .runs import assert_same_run, forked, json_lines, launch, weights

ENGINE, COMMAND = ("vllm", "tests.real_vllm.command") if find_spec("vllm") else ("transformers", "fest_fast")
SMALL = "--data.shots 2 --rollout.prompts 2 --rollout.demo_prompts 2 --rollout.group_size 4"
SMALL += " --rollout.max_tokens 6"


@pytest.fixture
def command(tmp_path):
    if ENGINE == "vllm":
        PRELOADED.extend(["tests.real_vllm.vllm_on_cpu", "vllm.entrypoints.llm", "vllm.v1.worker.cpu_worker"])
    model = save_tiny(tmp_path / "model", "qwen2", head_dim=32, hidden_size=128, initializer_range=0.05)
    rows = [{"problem": "say" + " so" * n, "answer": str(n), "demo": f"so {n}"} for n in range(8)]
    for name, some in (("train", rows[:6]), ("test", rows[6:])):
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in some))

    def words(line):
        start = f"--model.path {model} --data.problems {tmp_path}/train.jsonl {SMALL}"
        return line.format(start=start, here=tmp_path).split()

    return words


def succeeds(arguments, **how):
    result = launch(arguments, module=COMMAND, **how)
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    "recipe", ["fest-grpo", pytest.param("paper --method fest-dpo", marks=pytest.mark.slow)]
)
def test_a_run_is_killed_resumed_evaluated_and_exported(command, tmp_path, recipe):
    train, run = f"train {recipe} {{start}} --out {{here}}/", tmp_path / "run"
    with forked(command(train + "run --steps 5000"), module=COMMAND) as ((process,), output):
        while not (run / "checkpoints/10").exists():
            assert process.is_alive(), output("stderr")
            time.sleep(0.01)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL and f"engine: {ENGINE}" in output("stdout")
    assert "background = true" in (run / "recipe.toml").read_text()
    saved = max(int(path.name) for path in run.glob("checkpoints/[0-9]*"))
    steps = f" --steps {saved + 2}"
    assert f"resuming after step {saved}" in succeeds(command(train + "run" + steps))
    succeeds(command(train + "whole" + steps))
    assert_same_run(run, tmp_path / "whole")

    assert "avg@8" in succeeds(command("eval {here}/run {here}/test.jsonl"))
    (responses,) = run.glob("evals/*/responses.jsonl")
    assert len(json_lines(responses)) == 16
    succeeds(command(f"export {{here}}/run/checkpoints/{saved + 2} {{here}}/exported"))
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "exported").state_dict()
    assert all(exported[name].equal(weight) for name, weight in weights(run).items())
    succeeds(command("report {here}/run --out {here}/report.html"))
    assert "Learning rate" in (tmp_path / "report.html").read_text()


def test_the_parts_that_a_gpu_turns_on_train_and_resume(command, tmp_path):
    train = "train fest-grpo {start} --out {here}/run --model.kernels triton --model.preflight true --steps "
    assert "the fast parts match plain torch" in succeeds(command(train + "1"))
    assert "resuming after step 1" in succeeds(command(train + "2"))
    if "float32" in (tmp_path / "run/recipe.toml").read_text():  # the replay is in fp32
        assert_replays(tmp_path / "run")


def test_two_ranks_save_and_one_resumes(command, tmp_path):
    train = "train fest-grpo {start} --out {here}/run --steps "
    succeeds(command(train + "1"), ranks=2, CUDA_VISIBLE_DEVICES="")
    assert "resuming after step 1" in succeeds(command(train + "2"), CUDA_VISIBLE_DEVICES="")
    assert_replays(tmp_path / "run")
