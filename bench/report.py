"""Tables and plots from saved results. `python -m bench.report` rewrites bench/results/README.md."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .kernel_tasks import WITH_ENTROPY
from .record import RESULTS

_PAGE = RESULTS / "README.md"
_MIB = 2**20
Row = dict[str, Any]
Columns = dict[str, tuple[str, str]]  # a heading and a format, by a row's key

_SECONDS = {"seconds": ("seconds", ".1f")}
_PHASES = ("sample", "grade", "old_logprobs", "backward", "optimizer")
# Each table of a step has the rows with its key.
_STEP_TABLES: dict[str, Columns] = {
    "method": {
        "method": ("update phase", ""),
        "name": ("trainer", ""),
        **_SECONDS,
        "times_ours": ("times ours", ".2f"),
        "tokens_per_second": ("tokens/s", ",.0f"),
        "peak_gib": ("peak GiB", ".2f"),
        "mfu": ("MFU", ".0%"),
        "difference": ("gradient differs by", ".0e"),
    },
    "short_responses": {
        "short_responses": ("update phase, prompts of 200 and responses of 10 to 20", ""),
        **_SECONDS,
    },
    "whole_step": {
        "whole_step": ("whole step", ""),
        **_SECONDS,
        **{f"seconds/{phase}": (phase, ".2f") for phase in _PHASES},
    },
    "host_wait": {
        "host_wait": ("the GPU's wait for the host", ""),
        **_SECONDS,
        "tokens": ("a response's tokens", ","),
    },
}
_OVERNIGHT_COLUMNS: Columns = {
    "recipe": ("a step of", ""),
    **_SECONDS,
    "speed": ("times the speed", ".2f"),
    **{f"seconds/{phase}": (phase, ".2f") for phase in _PHASES},
    "demo_prompts": ("demo prompts", ""),
    "tokens": ("tokens", ",.0f"),
    "problems/tied": ("tied", ".0%"),
    "loops_cut": ("loops cut", ".1f"),
    "drafts_accepted": ("drafts accepted", ",.0f"),
    "could_not_act": ("could not act", ""),
}
_SAMPLING_COLUMNS: Columns = {
    "stage": ("lengths", ""),
    "name": ("", ""),
    "earlier": ("earlier responses to the prompt", ""),
    "prompt_tokens": ("prompt's tokens", ","),
    "tokens": ("tokens", ","),
    "rounds": ("rounds", ","),
    "rounds_without_graph": ("decode rounds without a graph", ","),
    "preemptions": ("preemptions", ","),
    "host_us_per_token": ("host µs a token", ".1f"),
    "looking_for_loops": ("of that, looking for loops", ".1%"),
    "tokens_per_second": ("tokens/s", ",.0f"),
    "tokens_a_round": ("tokens a round", ".2f"),
    "standard_error": ("standard error", ".2f"),
    "responses": ("responses", ","),
    "cut": ("cut", ","),
    "tokens_saved": ("tokens saved", ".0%"),
    "recover": ("cut, but would have left the loop", ","),
    "right/math-verify": ("cut and right, by `math-verify`", ","),
    "lost/math-verify": ("of those, made wrong", ","),
    "right/math": ("cut and right, by `math`", ","),
    "lost/math": ("of those, made wrong", ","),
    "us_per_token": ("host µs a token", ".2f"),
}
_ERRORS = {"error_of_hidden": ("error of dH", ".3%"), "error_of_weight": ("error of dW", ".3%")}
_HOT_COLUMNS: dict[str, Columns] = {
    "seconds": {
        "name": ("", ""),
        "ms": ("ms", ",.0f"),
        "ratio": ("times the matmuls", ".2f"),
        "least": ("least", ".2f"),
        "most": ("most", ".2f"),
        "mib": ("peak MiB", ",.0f"),
        **_ERRORS,
    },
    "model": {
        "model": ("at its own shape", ""),
        "name": ("", ""),
        **_ERRORS,
        "left_out": ("left out", ".3%"),
    },
    "kl/gsm8k": {
        "name": ("beside the exact run in fp32", ""),
        "kl/gsm8k": ("KL on GSM8K", ".1e"),
        "kl/traces": ("KL on R1's traces", ".1e"),
        "change/gsm8k": ("RMS change of all log-probs, GSM8K", ".3f"),
        "change/traces": ("the same, traces", ".3f"),
        "left_out": ("most left out", ".3%"),
        "last_share": ("last share", ""),
    },
}


def kernel_tables(path: Path) -> str:
    record = json.loads(path.read_text())
    parts = [f"### {record['hardware']}, {record['dtype']}", _versions(record)]
    absent: dict[str, None] = {}
    for (width, vocab, tokens), rows in sorted(_grouped(record["rows"], "width", "vocab", "tokens").items()):
        tasks = _grouped(rows, "task")
        matmuls = {task: own[0]["seconds"] for (task,), own in tasks.items()}
        table = [[f"T = {tokens:,}, H = {width:,}, V = {vocab:,}", *matmuls]]
        for (name,), own in _grouped(rows, "name").items():
            cells = {row["task"]: _kernel_cell(row, matmuls[row["task"]]) for row in own if "seconds" in row}
            table += [[name, *(cells.get(task, "") for task in matmuls)]] * bool(cells)
            absent |= {f"- {name}: {row['not_run']}": None for row in own if "not_run" in row}
        parts.append(_markdown(table))
    return "\n\n".join(parts + ["Not run, or not at every size:\n\n" + "\n".join(absent)] * bool(absent))


def plot_kernels(path: Path) -> None:
    """Time and memory against T, for the first task and head that were measured."""
    from matplotlib.figure import Figure

    record = json.loads(path.read_text())
    (task, width, vocab), rows = next(iter(_grouped(record["rows"], "task", "width", "vocab").items()))
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(f"{task}, H = {width:,}, V = {vocab:,}, {record['dtype']}, {record['hardware']}")
    time, memory = figure.subplots(1, 2)
    measured = sorted((row for row in rows if "seconds" in row), key=lambda row: row["tokens"])
    for index, ((name,), own) in enumerate(_grouped(measured, "name").items()):
        style: dict[str, Any] = {
            "color": f"C{index}",
            "marker": "o",
            "linewidth": 3 if name == "fest-fast" else 1,
        }
        tokens, label = (
            [row["tokens"] for row in own],
            name + ("" if own[0].get("entropy", True) else " (no entropy)"),
        )
        time.plot(tokens, [1000 * row["seconds"] for row in own], label=label, **style)
        if "peak_bytes" in own[0]:
            memory.plot(tokens, [row["peak_bytes"] / _MIB for row in own], **style)
    time.set(xlabel="tokens", ylabel="ms", ylim=0)
    memory.set(xlabel="tokens", ylabel="peak MiB beyond the inputs", ylim=0)
    time.legend(fontsize="small")
    figure.savefig(path.with_suffix(".png"), dpi=100)


def grad_vocab_tables(path: Path) -> str:
    record = json.loads(path.read_text())
    for row in record["rows"]:
        row |= {"ms": 1000 * row["seconds"]} if "seconds" in row else {}
        row |= {"mib": row["peak_bytes"] / _MIB} if "peak_bytes" in row else {}
    if "steps" in record:
        about = f"training {record['model']} for {record['steps']} steps"
    else:
        about = "{}, T = {:,}, H = {:,}, V = {:,}".format(record["dtype"], *record["shape"])
        about += f", states of {record['states']}"
    parts = [f"### {record['hardware']}: {about}", _versions(record)]
    for key, columns in _HOT_COLUMNS.items():
        parts += _table([row for row in record["rows"] if key in row], columns)
    return "\n\n".join([*parts, *_not_run(record)])


def plot_grad_vocab(path: Path) -> None:
    from matplotlib.figure import Figure

    record = json.loads(path.read_text())
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes, rows = figure.subplots(), [row for row in record["rows"] if "peak_bytes" in row]
    for row in rows:
        error = max(row["error_of_hidden"], row["error_of_weight"], 1e-7)
        spread = [[row["ratio"] - row["least"]], [row["most"] - row["ratio"]]]
        marker = "o" if row["name"].startswith("grad_vocab") else "s"
        axes.errorbar(row["ratio"], error, xerr=spread, marker=marker, label=row["name"])
    for row in [row for row in record["rows"] if row["name"] == "bf16 logits"][:1]:
        axes.axhline(row["error_of_hidden"], color="grey", linestyle="--", label="bf16 logits")
    axes.axvline(1, color="grey", linewidth=0.5)
    axes.set(xlabel="time, over that of the three matmuls", xlim=0, yscale="log")
    axes.set(
        ylabel="relative error of dH or dW, the larger", title=f"{record['hardware']}, {record['dtype']}"
    )
    figure.legend(loc="outside right upper", fontsize="small")
    figure.savefig(path.with_suffix(".png"), dpi=100)


def step_tables(path: Path) -> str:
    record = json.loads(path.read_text())
    rows = [row for row in record["rows"] if "not_run" not in row]
    for own in _grouped((row for row in rows if "method" in row), "method").values():
        for row in own:
            row["times_ours"] = row["seconds"] / own[0]["seconds"]  # ours is measured first
    parts = [f"### {record['hardware']}, {record['dtype']}", f"{record['workload']} {_versions(record)}"]
    for key, columns in _STEP_TABLES.items():
        parts += _table([row for row in rows if key in row], columns)
    return "\n\n".join([*parts, *_not_run(record)])


def overnight_tables(path: Path) -> str:
    record = json.loads(path.read_text())
    table = _table([row for row in record["rows"] if "not_run" not in row], _OVERNIGHT_COLUMNS)
    about = f"{record['workload']} {_versions(record)}"
    return "\n\n".join([f"### {record['hardware']}", about, *table, *_not_run(record)])


def sampling_tables(path: Path) -> str:
    record = json.loads(path.read_text())
    rows = [row for row in record["rows"] if "not_run" not in row]
    rows.sort(key=lambda row: row.get("stage", ""))
    heading = f"### {record['hardware']}: {path.stem.split('-')[1]}"
    about = f"{record['workload']} {_versions(record)}"
    return "\n\n".join([heading, about, *_table(rows, _SAMPLING_COLUMNS), *_not_run(record)])


def _table(rows: list[Row], columns: Columns) -> list[str]:
    """Of the columns that some row has. With no rows there is no table."""
    shown = {key: column for key, column in columns.items() if any(key in row for row in rows)}
    cells = [
        ["" if row.get(key) is None else format(row[key], style) for key, (_, style) in shown.items()]
        for row in rows
    ]
    return [_markdown([[heading for heading, _ in shown.values()], *cells])] if rows else []


def _not_run(record: dict[str, Any]) -> list[str]:
    lines = [f"- {row['name']}: {row['not_run']}" for row in record["rows"] if "not_run" in row]
    return ["Not run:\n\n" + "\n".join(lines)] if lines else []


def _kernel_cell(row: Row, matmuls: float) -> str:
    cell = f"{1000 * row['seconds']:,.{0 if row['seconds'] > 0.1 else 1}f} ms"
    if "peak_bytes" in row:
        lacking = not row["entropy"] and row["task"] in WITH_ENTROPY
        cell += f" ({row['seconds'] / matmuls:.2f}x), {row['peak_bytes'] / _MIB:,.0f} MiB{' †' * lacking}"
    return cell


def _versions(record: dict[str, Any]) -> str:
    return "With " + ", ".join(f"{name} {version}" for name, version in record["versions"].items()) + "."


def _grouped(rows: Iterable[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def _markdown(table: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [table[0], ["---"] * len(table[0]), *table[1:]])


def page_with_results() -> str:
    kernels = [
        f"{kernel_tables(path)}\n\n![Time and memory against T]({path.stem}.png)"
        for path in sorted(RESULTS.glob("kernels-*.json"))
    ]
    steps = [step_tables(path) for path in sorted(RESULTS.glob("step-*.json"))]
    sampling = [sampling_tables(path) for path in sorted(RESULTS.glob("sampling-*.json"))]
    opening = "# Results\n\nFrom `python -m bench.report`, by [these methods](../../docs/benchmarks.md)."
    hot = [grad_vocab_tables(path) for path in sorted(RESULTS.glob("*grad_vocab-*.json"))]
    overnight = [overnight_tables(path) for path in sorted(RESULTS.glob("overnight-*.json"))]
    sections = ["## Kernels", *kernels, "## grad_vocab", *hot, "## A step", *steps]
    sections += [*["## Overnight"] * bool(overnight), *overnight, "## Sampling", *sampling]
    return "\n\n".join([opening, *sections]) + "\n"


if __name__ == "__main__":
    _PAGE.write_text(page_with_results())
