"""What a run or an evaluation shows in the terminal."""

import sys
import time
from typing import Any, Self

from tqdm import tqdm

from ..progress import progress
from ..terminal import printable, silence

_BAR = "{bar} {n_fmt}/{total_fmt} steps, {elapsed} gone, {remaining} left{postfix}"
_COLUMNS = {  # as each is shown, and what it means
    "reward": ("reward {:.3f}", "the mean over the step's responses"),
    "demos/reward": ("on demo prompts {:.3f}", "the same for those"),
    "problems/length": ("length {:.0f}", "a response's tokens"),
    "problems/entropy": ("entropy {:.2f}", "nats a token"),
    "problems/teacher_kl": ("from the teacher {:.3f}", "the KL, in nats a token"),
    "w": ("w {:.2f}", "FEST's weight, which falls from 0.5 as the demos are learnt"),
    "lr": ("lr {:.3g}", "the learning rate"),
}


class Console:
    def __init__(self, speaks: bool) -> None:
        self._steps, self._done, self._speaks = 0, 0, speaks
        self._live = speaks and sys.stderr.isatty()
        self._bar, self.unheard = tqdm(disable=True), ""  # why the output cannot be written

    def __enter__(self) -> Self:
        progress.listeners.append(self._show_phase)
        return self

    def __exit__(self, *_: object) -> None:
        progress.listeners.remove(self._show_phase)
        self._bar.close()

    def say(self, *lines: str) -> None:
        if self._speaks and lines:
            try:
                tqdm.write("\n".join(map(printable, lines)))
                print(end="", flush=True)
            except OSError as error:  # a closed pipe or terminal, or a full disk: the run must still save
                silence(sys.stdout)
                self.unheard = str(error.strerror)

    def summarise(self, *lines: str) -> None:
        self.say(*(f"  {line}" for line in lines))

    def start(self, done: int, steps: int) -> None:
        self._done, self._steps, self._start = done, steps, time.monotonic()
        self._bar = tqdm(total=self._steps, initial=self._done, bar_format=_BAR, disable=not self._live)

    def _show_phase(self) -> None:
        self._bar.set_postfix_str(progress.phase)

    def report(self, metrics: dict[str, Any]) -> None:
        step, steps = metrics["step"], self._steps
        parts = [f"step {step:>{len(str(steps))}}/{steps}"]
        shown = {key: column for key, column in _COLUMNS.items() if metrics.get(key) is not None}
        if step == self._done + 1:
            meanings = (f"{text.partition(' {')[0]}: {meaning}" for text, meaning in shown.values())
            self.summarise("; ".join([*meanings, "grad: each update's norm, before it is clipped"]))
        parts += [text.format(metrics[key]) for key, (text, _) in shown.items()]
        parts += [
            "grad " + " ".join(f"{norm:.3g}" for norm in metrics["grad_norms"]),
            f"{metrics['seconds']:.1f} s",
        ]
        for key in ("skipped_updates", "verifier/timeout", "verifier/error"):
            parts += [f"{key}: {metrics[key]}"] * bool(metrics[key])
        if not self._live:  # a log file cannot redraw a bar, so each line carries one
            elapsed, shape = time.monotonic() - self._start, "[{bar:10}] {remaining} left"
            parts.append(
                tqdm.format_meter(step, steps, elapsed, bar_format=shape, ascii=" #", initial=self._done)
            )
        self.say("  ".join(parts))
        self._bar.update()


def progress_bar(done: int, total: int, unit: str, is_shown: bool = True) -> tqdm:
    seconds = 0.1 if sys.stderr.isatty() else 60  # a log file keeps every redrawing
    pace = {"mininterval": seconds, "miniters": 0}
    return tqdm(total=total, initial=done, unit=f" {unit}", disable=not is_shown, **pace)
