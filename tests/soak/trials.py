"""What a run meets over days, on a tiny model. Each trial asserts what must hold, and returns its figures."""

import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import suppress
from statistics import median

import psutil

from tests.report.folders import write_evaluation, write_lines, write_run
from tests.trainer.runs import ENVIRONMENT, assert_same_run, command_line, forked, json_lines

ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": ""}  # where a run repeats to the bit
PATIENCE = 120
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


def busy_flags(workshop):
    """A method with state and a second optimiser, and a save and an evaluation in every other step."""
    return (
        "--method mifo --loss.queue_size 3 --checkpoint.every 2 --checkpoint.keep 1 --eval.every 2 "
        f"--eval.files {workshop.held_out} --eval.samples 2 --eval.keep_best true "
        "--rollout.batch_size 12 --optim.lr 3e-4 --optim.final_lr 3e-4"
    )


def wait_until(condition, processes):
    deadline = time.monotonic() + PATIENCE
    while not condition() and all(process.is_alive() for process in processes):
        assert time.monotonic() < deadline
        time.sleep(0.001)


def is_saving(run):
    return any(run.glob("checkpoints/.[0-9]*.partial"))  # not the trial before step 1


def is_evaluating(run):
    return any(not (path / "results.json").exists() for path in run.glob("evals/[0-9]*"))


def started_by(mark):
    """Whatever the ranks started has their environment."""
    return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("SOAK") == mark]


def assert_ends_as_an_unbroken_run(workshop, run, flags, ranks):
    steps = len(json_lines(run / "metrics.jsonl")) + 2
    for out in (run, workshop.folder / f"whole-{run.name}"):
        result = workshop.launch(flags, f"--steps {steps} --out {out}", ranks=ranks, **ON_THE_CPU)
        assert result.returncode == 0, result.stderr
    assert_same_run(run, out, exact=True)
    for path in (*out.glob("evals/*/responses.jsonl"), out / "best/model.safetensors"):
        assert (run / path.relative_to(out)).read_bytes() == path.read_bytes(), path
    assert not [path for path in run.rglob(".*") if path.name != ".lock"]
    return steps


def kills(workshop, count, ranks, seed=0):
    """Every pairing of a signal with a moment: any, or inside a save, or inside an evaluation."""
    draw, flags, mark, met = random.Random(seed), busy_flags(workshop), uuid.uuid4().hex, Counter()
    run = workshop.folder / f"killed-{ranks}"
    arguments = workshop.arguments(flags, "--steps 100000", out=run.name)
    for number in range(count):
        sent, moment = SIGNALS[number % 3], (None, is_saving, is_evaluating)[(number + number // 3) % 3]
        with forked(arguments, ranks, SOAK=mark, **ON_THE_CPU) as (processes, output):
            wait_until(lambda: "GiB of disk" in output("stdout"), processes)
            time.sleep(draw.uniform(0, 0.8))
            if moment:
                wait_until(lambda moment=moment: moment(run), processes)
            assert all(process.is_alive() for process in processes), output("stderr")
            met.update(saves=is_saving(run), evaluations=is_evaluating(run))
            for process in draw.sample(processes, draw.randint(1, ranks)):
                os.kill(process.pid, sent)
            for process in processes:
                process.join(PATIENCE)
            assert all(process.exitcode for process in processes) and "Traceback" not in output("stderr"), (
                output("stderr")
            )
        wait_until(lambda: not started_by(mark), [])
    steps = assert_ends_as_an_unbroken_run(workshop, run, flags, ranks)
    return {"kills": count, "ranks": ranks, "steps": steps} | {f"during {k}": v for k, v in met.items()}


def full_disk(workshop, disk, count, seed=0):
    """`disk` is a small file system, which a ballast fills and keeps full."""
    draw, flags, run, ballast = random.Random(seed), busy_flags(workshop), disk / "run", disk / "ballast"
    for number in range(count):
        arguments = workshop.arguments(flags, f"--steps 100000 --out {run}")
        with forked(arguments, 1 + number % 2, **ON_THE_CPU) as (processes, output):
            wait_until(lambda: "GiB of disk" in output("stdout"), processes)
            time.sleep(draw.uniform(0, 0.8))
            with ballast.open("ab", buffering=0) as file:
                wait_until(lambda: fill(file), processes)
                for process in processes:
                    process.join(PATIENCE)
            (message,) = output("stderr").splitlines()
            assert "No space left on device" in message and {p.exitcode for p in processes} == {1}, message
        ballast.unlink()
    result = workshop.launch(
        flags, f"--steps {len(json_lines(run / 'metrics.jsonl')) + 2} --out {run}", **ON_THE_CPU
    )
    assert result.returncode == 0, result.stderr
    steps = [line["step"] for line in json_lines(run / "metrics.jsonl")]
    assert steps == list(range(1, len(steps) + 1))
    return {"times full": count, "steps": len(steps)}


def fill(file):
    with suppress(OSError):
        while file.write(bytes(2**16)):
            pass


def long_run(workshop, steps):
    """The medians of the last tenth of the steps, over those of a tenth from step 100."""
    flags = f"--steps {steps} --optim.lr 1e-6 --optim.final_lr constant"  # so responses keep their length
    flags += f" --eval.files {workshop.held_out} --eval.every 100 --eval.samples 1"
    command, seen = command_line(workshop.arguments(flags, out="long")), {"memory": [], "open files": []}
    with subprocess.Popen(command, env=ENVIRONMENT | ON_THE_CPU, stdout=subprocess.PIPE, text=True) as child:
        process = psutil.Process(child.pid)
        for line in child.stdout:
            if line.startswith("step") and len(seen["memory"]) < steps - 1:
                seen["memory"].append(process.memory_info().rss)
                seen["open files"].append(process.num_fds())
    assert child.returncode == 0
    seen["step time"] = [line["seconds"] for line in json_lines(workshop.folder / "long/metrics.jsonl")]
    span = steps // 10
    return {name: round(median(x[-span:]) / median(x[100 : 100 + span]) - 1, 4) for name, x in seen.items()}


def report(workshop, compressed, steps=600, responses=2048, tokens=2500):
    """Every step's rollouts are links to one file. Six benchmarks are evaluated every 50 steps."""
    line = json_lines(workshop.train("--steps 1", out=f"seed-{compressed}") / "metrics.jsonl")[0]
    line.pop("step")
    run, draw = write_run(workshop.folder / f"paper-{compressed}", [line] * steps), random.Random(0)
    ids = [[draw.randrange(150_000) for _ in range(tokens)] for _ in range(64)]
    texts = [" ".join(f"{n % 4096:x}" for n in each) for each in ids]
    common = {"stream": "problems", "answer": "7", "prompt": "a prompt", "reward": 1.0}
    rows = (
        common | {"group": n // 8, "response": texts[n % 64], "response_ids": ids[n % 64]}
        for n in range(responses)
    )
    write_lines(first := run / "rollouts/1.jsonl", rows)
    if compressed:
        with first.open("rb") as plain, gzip.open(packed := first.with_suffix(".jsonl.gz"), "wb", 1) as file:
            shutil.copyfileobj(plain, file)
        first.unlink()
        first = packed
    for step in range(2, steps + 1):
        os.link(first, first.with_name(str(step) + "".join(first.suffixes)))
    for step in range(0, steps + 1, 50):
        rights = {f"benchmark-{n}": [draw.randint(0, 8) for _ in range(265)] for n in range(6)}
        newest = write_evaluation(run / f"evals/{step}", rights, samples=8)
    common = {"benchmark": "benchmark-0", "problem": "a problem", "answer": "7", "reward": 1.0}
    write_lines(
        newest / "responses.jsonl",
        (common | {"problem_id": n // 8, "response": texts[n % 64]} for n in range(6 * responses)),
    )
    # Through a small process, since a child's peak begins at its parent's.
    peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
    peak += "; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    start, command = time.monotonic(), command_line(["report", run, "--out", run / "report.html"])
    output = subprocess.check_output([sys.executable, "-c", peak, *command], env=ENVIRONMENT)
    seconds, gib = time.monotonic() - start, int(output.split()[-1]) / 2**20
    assert f"Step {steps}" in (run / "report.html").read_text()
    return {"compressed": compressed, "seconds": round(seconds, 1), "GiB": round(gib, 2)}


def on_a_small_disk(folder, count):
    """Runs `full_disk` in a new user namespace, where it may mount a tmpfs. None if that is not allowed."""
    namespace = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "mount", "-t", "tmpfs", "none", folder], capture_output=True).returncode:
        return None
    command = [*namespace, sys.executable, "-m", "tests.soak", "full-disk", folder, str(count)]
    return json.loads(subprocess.check_output(command, env=ENVIRONMENT).splitlines()[-1])
