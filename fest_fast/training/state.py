"""What a checkpoint holds of a trainer, and how a run takes it up: to resume, or to branch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..data.selection import NO_DEMOS
from ..methods.state import MethodState
from ..records import State, Stateful
from ..rollout.history import History
from ..run.branch import Branch
from ..run.checkpoint_files import read_tensors
from ..run.fingerprint import SET_BY_THE_RECIPE, Fingerprint, require_same_model
from ..run.folder import RunFolder
from ..run.resume import Reader, load_parts, newest_whole, read_for_a_branch
from .inputs import Inputs
from .learner import Learner


@dataclass(frozen=True)
class TrainerState:
    inputs: Inputs
    learner: Learner
    history: History
    fingerprint: Fingerprint

    def to_save(self) -> list[State]:
        return [part.state_dict() for part in (*self._lasting(), *self._of_the_method())]

    def take_up(self, warn: Callable[[str], None]) -> tuple[int, list[str]]:
        """The last step that is made, and any line for the summary."""
        if self.inputs.branch:
            return self.inputs.branch.parent.step, [self._branch(self.inputs.branch)]
        recipe, now = self.inputs.recipe, self.fingerprint
        folder = RunFolder(recipe.out)
        if not (saved := self.learner.ranks.on_first(lambda: newest_whole(folder, now, recipe.steps, warn))):
            return 0, []
        is_changed = saved["data"] != now["data"]
        has_other_demos = is_changed and now["demos"] not in (saved["demos"], NO_DEMOS)
        self._load(folder.checkpoint(saved["step"]), with_method=not has_other_demos)
        if is_changed:
            afresh = "; the method's state starts afresh, since the demos may be others"
            warn(
                f"warning: the data is read differently than up to step {saved['step']}, by this version or "
                "beside these eval.files, and the run goes on with it as it is read now"
                + (afresh if has_other_demos else "")
            )
        return saved["step"], [f"resuming after step {saved['step']}"]

    def _branch(self, branch: Branch) -> str:
        parent, manifest = branch.parent, branch.parent.manifest()
        require_same_model(parent.path, manifest, self.fingerprint, SET_BY_THE_RECIPE)
        changed = branch.changed + (["the data"] if manifest["data"] != self.fingerprint["data"] else [])
        with parent.verified() as files:
            self._load(files, with_method=not changed, read=read_for_a_branch)
        afresh = f"; the method's state starts afresh, since {', '.join(changed)} changed"
        return f"starting from {parent.path}{afresh if changed else ''}"

    def _load(self, checkpoint: Path, with_method: bool, read: Reader = read_tensors) -> None:
        learner = self.learner
        load_parts(checkpoint, self._lasting(), learner.ranks.device, read)
        if with_method:
            load_parts(checkpoint, self._of_the_method(), learner.ranks.device)
        else:
            learner.restart_method()

    def _lasting(self) -> list[Stateful]:
        return [self.learner.optimizer, self.history, self.learner.policy.fused.grad_vocab]

    def _of_the_method(self) -> list[Stateful]:
        return [MethodState(self.learner.method), self.inputs.streams]
