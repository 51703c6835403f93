"""Methods from outside the package."""

import re
import shutil
import sys
from pathlib import Path
from statistics import fmean

import pytest

from .formulas import mean
from .replay import assert_replays
from .runs import assert_same_run, interrupted

MANUAL = Path(__file__).parents[2] / "docs/method.md"
HEAD = "import torch\nfrom fest_fast.methods import Method\nclass Mine(Method):\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Puts a module in the current folder, as a user would."""
    monkeypatch.setattr(sys, "path", [str(MANUAL.parents[1]), *sys.path])
    monkeypatch.chdir(tmp_path)
    yield (tmp_path / "mine.py").write_text
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("kernels", ["torch", pytest.param("triton", marks=pytest.mark.slow)])
def test_the_manuals_example_follows_its_formula(workshop, write, kernels):
    def focal(formulas, groups):
        def of(group):
            logprobs, wrong = formulas.demo(group)[0], fmean(row["reward"] < 1 for row in group)
            return -0.2 * wrong * ((1 - logprobs.exp()) ** 2 * logprobs).mean()

        return mean(map(of, groups))

    (example,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert len(example.splitlines()) < 30
    write(example)
    flags = f"--method mine:Focal --model.kernels {kernels} --log.term_grad_norms true --steps 1"
    assert_replays(workshop.train(flags), focal)


def test_state_that_appears_and_grows_is_resumed(workshop, write):
    write(
        HEAD + "    uses_demos = True\n"
        "    def on_demos(self, part, tally):\n"
        "        weight = float(self.state.get('seen', torch.zeros(0)).sum()) + self.state.get('last', 1)\n"
        "        self.imitate(part.demos(0.01 * weight))\n"
        "    def after_step(self, step, tally):\n"
        "        self.state |= {'seen': torch.arange(step.number), 'last': step.number}\n"
        "        self.state['empty'] = torch.zeros(0)\n"
    )
    flags = "--method mine:Mine --steps 3 --checkpoint.every 2"
    whole = workshop.train(flags, out="whole")
    interrupted(shutil.copytree(whole, workshop.folder / "run"), 2)
    assert_same_run(workshop.train(flags), whole)


DEMOS = "    uses_demos, demo_rollouts = True, 'graded'\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent", "ModuleNotFoundError: No module named 'absent'"),
        ("", "no attribute 'Mine'"),
        ("def Mine(): pass", "must be a subclass"),
        (
            HEAD + "    defaults = {'optim.rate': 1}",
            "the defaults of mine:Mine: there is no setting optim.rate",
        ),
        (HEAD + "    demo_rollouts = True", "none of none, graded"),
        (HEAD + "    def on_demos(self, part, tally): pass", "needs uses_demos"),
        (HEAD + DEMOS + "    on_demos = Method.reinforce", 'demo_rollouts = "reinforced"'),
        (HEAD + DEMOS + "    def on_demos(self, p, t): self.policy.logratios(p.rollouts)", "uses_reference"),
        (HEAD + "    uses_demos = True\n    on_demos = Method.reinforce", "needs demo_rollouts"),
        (HEAD + "    def after_step(self, s, t): s.extra_update([], None)", "uses_extra_updates"),
        (HEAD + "    def after_step(self, s, t): self.state['a'] = {1: 2}", "state['a'] must be a tensor"),
    ],
)
def test_a_mistake_is_named(workshop, write, capsys, source, cause):
    write(source)
    assert cause in workshop.refusal(capsys, "--method mine:Mine")
    assert not (workshop.folder / "run/rollouts/2.jsonl").exists()
