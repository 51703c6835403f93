"""Training, evaluating and exporting from Python. The command line calls these too."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import InputError
from .own_code import PLUS, Named, has_object, locate_code
from .terminal import printable

Source = str | os.PathLike[str]
Code = Callable[..., Any] | str  # or its name
EVAL_FLAGS = {
    "samples": "eval.samples",
    "temperature": "eval.temperature",
    "top_p": "eval.top_p",
    "max_tokens": "eval.max_tokens",
    "engine": "rollout.engine",
}
EXPORT_TYPES = ("float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Run:
    path: Path
    metrics: list[dict[str, Any]]  # the lines of metrics.jsonl


def train(
    recipe: Source,
    flags: Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
    problems: Any = None,
    demos: Any = None,
    reward: Code | Sequence[Code] | None = None,
    method: type | str | None = None,
    environment: Code | None = None,
    tools: Sequence[Code] | None = None,
    callbacks: Sequence[Callable[[dict[str, Any]], Any]] = (),
) -> Run:
    """Runs, resumes or extends training, as `fest-fast train` does. Under torchrun every rank calls it.

    `recipe` is a recipe's name or file, and `flags` has values by dotted key. `problems` and `demos` are
    lists of dicts, `datasets.Dataset`s or files. `reward`, `method`, `environment` and `tools` may come from
    a script or a notebook. Each of `callbacks` gets each step's metrics. It may add numbers to them, and
    return True to stop the run. The rewards of a list are summed. A `model` in memory, with its `tokenizer`,
    is copied into the run's folder and left as it is.
    """
    from .distributed.ranks import Ranks
    from .methods.recipes import load_recipe
    from .run.folder import RunFolder

    with Ranks.joined() as ranks:
        with ranks.failing_together():
            given, file = _checked(flags), Path(os.path.expanduser(recipe))
            if file.name == "recipe.toml" and (run := RunFolder.holding(file.parent)):
                # In a copy, the file's own would name the original.
                stored, own = run.settings(), {"out": str(run.path)}
                own |= {"model.path": stored["model.path"]} if model is None else {}
                if stored["data.demos"] == stored["data.problems"]:  # so they follow any other problems
                    own["data.demos"] = ""
                given = own | given
            if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
                raise InputError("callbacks must be a list of functions")
            given |= {
                f"data.{name}": _source(f"the {name} in memory", rows)
                for name, rows in (("problems", problems), ("demos", demos))
                if rows is not None
            }
            given |= _objects(
                {"reward.function": reward, "method": method, "rollout.environment": environment}, tools
            )
            loaded = load_recipe(os.fspath(recipe), given, lambda out, x: RunFolder(out).settings_to_keep(x))
            if model is not None or tokenizer is not None:
                from .run.base import keep_given_model

                if "model.path" in given:
                    raise InputError("model and model.path each name the model: give one")
                folder = RunFolder(loaded.out)
                ranks.on_first(lambda: keep_given_model(folder, model, tokenizer))
                loaded = loaded.changed({"model.path": str(folder.given_model)})
        from .training import start

        start.train(loaded, ranks, callbacks)
    path = Path(loaded.out)
    return Run(path, list(RunFolder(path).metrics()))


def evaluate(
    model: Source,
    files: Source | Sequence[Source] | Mapping[str, Any],
    flags: Mapping[str, Any] | None = None,
    *,
    reward: Code | Sequence[Code] | None = None,
    environment: Code | None = None,
    tools: Sequence[Code] | None = None,
    out: Source | None = None,
) -> dict[str, Any]:
    """Scores a model, a run or a checkpoint, as `fest-fast eval` does, and returns its results.json.

    `files` may also be a dict from benchmarks' names to their rows. `flags` has recipe keys, or "samples",
    "temperature", "top_p", "max_tokens" and "engine". A run has its own reward, environment and tools unless
    others are given.
    """
    from .data.sources import each_source
    from .distributed.ranks import Ranks
    from .evaluation import start
    from .evaluation.request import Request

    with Ranks.joined() as ranks:
        with ranks.failing_together():
            given = _checked(flags, EVAL_FLAGS)
            given |= _objects({"reward.function": reward, "rollout.environment": environment}, tools)
            if isinstance(files, Mapping):
                sources = [x for name, rows in files.items() for x in each_source(_source(name, rows))]
            else:
                sources = list(_checked({"eval.files": files}, source="files")["eval.files"])
            if not sources:
                raise InputError("files names nothing to evaluate on")
            request = Request.of(os.fspath(model), sources, given)
        return start.evaluate(request, os.fspath(out) if out else None, ranks)


def export(
    run: Source, out: Source, *, step: int | None = None, dtype: str = "float32", base: Source | None = None
) -> Path:
    """Makes a model's folder of a run or a checkpoint, as `fest-fast export` does, in this process alone.

    `base` is where the model that the run began with is now, if it has moved.
    """
    import torch

    from .evaluation.card import model_card
    from .model.loading import quiet_transformers
    from .run.atomic import partial_of, remove, writing
    from .run.export import write_model
    from .run.lock import locked
    from .run.snapshot import Snapshot

    if dtype not in EXPORT_TYPES:
        raise InputError(f"dtype must be {' or '.join(EXPORT_TYPES)}, not {dtype!r}")
    if not (snapshot := Snapshot.find(os.fspath(run), step)):
        raise InputError(f"{run} is neither a run's folder nor one of its checkpoints")
    folder = Path(os.path.expanduser(out))
    _require_free(folder)
    if folder.resolve() == Path.cwd() or snapshot.run.reserves(folder):
        raise InputError(f"{folder} is the current folder, or a place that the run needs: name another")
    card, scratch = model_card(snapshot), partial_of(folder.resolve())
    with quiet_transformers(), locked(scratch, "export"):
        try:
            _require_free(folder)  # another export may have just ended
            with writing(whole := scratch / "model") as unfinished:
                write_model(snapshot, unfinished, getattr(torch, dtype), os.path.expanduser(base or ""))
                (unfinished / "README.md").write_text(card, encoding="utf-8")
            whole.replace(folder.resolve())
        finally:
            remove(scratch)
    print(printable(f"Step {snapshot.step} of {snapshot.run.path} is in {folder}"))
    return folder


def _require_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is already there, and is never overwritten: name another folder")


def _checked(
    flags: Mapping[str, Any] | None, short: Mapping[str, str] = {}, source: str = "flags"
) -> dict[str, Any]:
    from .recipe.files import checked

    if not isinstance(flags := flags or {}, Mapping):
        raise InputError(f'flags must be a dict, such as {{"seed": 1}}, not {type(flags).__name__}')
    return checked({short.get(key, str(key)): value for key, value in flags.items()}, source)


def _source(name: str, rows: Any) -> Any:
    if isinstance(rows, list | tuple) and rows and all(isinstance(x, str | os.PathLike) for x in rows):
        return tuple(map(os.fspath, rows))
    return os.fspath(rows) if isinstance(rows, str | os.PathLike) else Named(name, rows)


def _objects(given: dict[str, Any], tools: Any = None) -> dict[str, Any]:
    """Under the names that recipe.toml will give them."""
    named: dict[str, Any] = {key: _named(key, value) for key, value in given.items() if value is not None}
    if tools is not None:
        if not isinstance(tools, list | tuple):
            raise InputError(f"tools must be a list of functions, not {type(tools).__name__}")
        named["rollout.tools"] = tuple(_named("each of tools", tool) for tool in tools)
    return named


def _named(key: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if key == "reward.function" and isinstance(value, list | tuple) and value:
        names = tuple(locate_code(_named("each reward", each)) for each in value)
        return Named(PLUS.join(names), names) if has_object(names) else PLUS.join(names)
    if not callable(value):
        raise InputError(f"{key} must be a function, a class or the name of one, not {type(value).__name__}")
    of = value if hasattr(value, "__qualname__") else type(value)
    # A partial or an instance cannot be found by its name, which the brackets say.
    return Named(f"{of.__module__}:{of.__qualname__ if of is value else f'<{of.__qualname__}>'}", value)
