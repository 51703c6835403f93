"""All that resuming needs. Prompts and seeds follow from the step's number, so they are not among it."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from ..data.streams import Streams
from ..errors import InputError, first_line
from ..policy.optimizer import Optimizer
from ..ranks import Ranks
from ..recipe import Recipe
from .atomic import discard, writing
from .folder import RunFolder

FORMAT = 1


class Checkpoints:
    def __init__(
        self, folder: RunFolder, recipe: Recipe, optimizer: Optimizer, streams: Streams, ranks: Ranks
    ) -> None:
        self.folder, self._recipe, self._optimizer, self._ranks = folder, recipe, optimizer, ranks
        self._demos, self._fingerprint = streams.demo_traces, streams.fingerprint()

    def restore(self) -> int:
        """Loads the newest, and returns its step, or 0 if there is none."""
        if not (saved := self._saved()):
            return 0
        path = saved[-1]
        try:
            self._check(path, json.loads((path / "checkpoint.json").read_text()))
            with safe_open(path / "state.safetensors", "pt") as state:
                for name, tensor in self._optimizer.state().items():
                    tensor.copy_(state.get_tensor(name).view_as(tensor))
            for index, logprobs in load_file(path / "demo_reference.safetensors").items():
                self._demos[int(index)].ref_logprobs = logprobs.to(self._ranks.device, copy=True)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"{path} is damaged ({first_line(error)}): move it away to resume from the one before"
            ) from None
        self._optimizer.publish()
        return int(path.name)

    def save_if_due(self, step: int) -> None:
        every, keep = self._recipe.checkpoint.every, self._recipe.checkpoint.keep
        if not every or (step % every and step != self._recipe.steps):
            return
        # A demo's reference score is kept because its last bits depend on what it was packed with.
        mine = {
            i: demo.ref_logprobs.cpu().clone()
            for i, demo in enumerate(self._demos)
            if demo.ref_logprobs is not None
        }
        references = {i: values for each in self._ranks.gather(mine) for i, values in each.items()}
        for index, values in references.items():  # as a resumed run would have them
            self._demos[index].ref_logprobs = values.to(self._ranks.device)
        with self._ranks.failing_together():
            if self.folder.writes:
                with writing(self.folder.checkpoints / str(step)) as partial:
                    partial.mkdir()
                    save_file(self._optimizer.state(), partial / "state.safetensors")
                    save_file(
                        {str(i): v for i, v in references.items()}, partial / "demo_reference.safetensors"
                    )
                    about = {"format": FORMAT, "step": step, "data": self._fingerprint}
                    (partial / "checkpoint.json").write_text(json.dumps(about))
                for old in self._saved()[:-keep]:
                    discard(old)

    def _saved(self) -> list[Path]:
        return sorted(
            (p for p in self.folder.checkpoints.glob("*") if p.name.isdigit()), key=lambda p: int(p.name)
        )

    def _check(self, path: Path, about: dict[str, object]) -> None:
        if about["format"] != FORMAT:
            raise InputError(f"{path} has format {about['format']}, from a later fest-fast than this one")
        if about["data"] != self._fingerprint:
            raise InputError(
                f"{path} was trained on other data: data.problems, data.demos or the tokenizer changed"
            )
        if int(path.name) > self._recipe.steps:
            raise InputError(f"steps is {self._recipe.steps}, but {path} is already past that")
