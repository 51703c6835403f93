"""Which problem the teacher is asked next, and which of its responses become demos."""

from argparse import Namespace
from collections import Counter, deque
from functools import cache

from ..data.stops import up_to_stop
from ..data.tokens import Codec
from ..errors import InputError, RunError
from ..recipe.schema import Recipe
from ..records import Response, Verdict
from ..run.console import Console, progress_bar
from ..verifier.grader import Grader
from .journal import Entry, Journal
from .problems import Problems

_UNGRADED = "not graded"
_ERRORS_IN_A_ROW = 5  # of the reward; fewer may be their responses' fault


class Collection:
    def __init__(
        self,
        problems: Problems,
        journal: Journal,
        grader: Grader,
        codec: Codec | None,
        recipe: Recipe,
        options: Namespace,
    ) -> None:
        """`codec` measures a demo. Without one, the server's count does."""
        self.examples, self.journal, self.grader, self.recipe = problems.examples, journal, grader, recipe
        self._row, self._codec, self._options, self.console = problems.row, codec, options, Console(True)
        self.limit, self.responses = options.max_attempts or 10 * options.count, journal.entries["response"]
        self._errors: list[str] = []  # of the reward, since its last verdict
        self._warn = cache(lambda text: self.console.say(f"warning: {text}"))
        journal.withdraw(self._no_longer_demos())
        self._done = {entry["problem"] for entry in journal.entries["demo"]}
        self._solved = {entry["problem"]: entry["solved"] for entry in journal.entries["screening"]}
        self._tried, self._faults = Counter(entry["problem"] for entry in self.responses), Counter[str]()
        self.waiting = deque[str]()
        self.console.say(*journal.summary, *problems.summary)
        self._bar = progress_bar(len(self._done), options.count, "demos")

    @property
    def needed(self) -> int:
        return max(self._options.count - len(self._done), 0)

    def resume(self) -> None:
        """What gave no demo is judged again, since a kill may have come first, or the reward been mended."""
        for entry in self.responses:
            if entry["problem"] in self.examples:
                self.judge(entry)
        self._errors.clear()
        left = (x for x in self.examples if x not in self._done and self._tried[x] < self._options.tries)
        self.waiting = deque(x for x in left if not self._solved.get(x, self._options.unsolved_by))

    def unscreened(self) -> list[str]:
        return [x for x in self.examples if x not in self._solved] if self._options.unsolved_by else []

    def screened(self, problem: str, verdicts: list[Verdict]) -> None:
        if all(x.decided_by == "error" for x in verdicts):  # or every problem would be unsolved
            raise RunError(f"grading the student failed, so mend the reward: {verdicts[0].reason}")
        self._solved[problem] = solved = any(verdict.correct for verdict in verdicts)
        self.journal.add("screening", problem, solved=solved)
        self.waiting += [] if solved else [problem]
        self._show()

    def take(self, most: int) -> list[str]:
        most = min(most, len(self.waiting), self.limit - self._tried.total())
        most *= len(self._errors) < _ERRORS_IN_A_ROW
        self._tried.update(taken := [self.waiting.popleft() for _ in range(most)])
        return taken

    def require_a_working_reward(self) -> None:
        if len(self._errors) >= _ERRORS_IN_A_ROW:
            raise RunError(f"mend the reward, and the same command resumes: {self._errors[-1]}")

    def give_up(self, problem: str, cause: str) -> None:
        """Until the next command. It does not count as an attempt."""
        self._tried[problem] -= 1
        self._faults["whose request failed"] += 1
        self._warn(cause)

    def record(self, problem: str, text: str, cut_off: bool, prompt_tokens: int, tokens: int) -> Entry:
        """From any thread, before it is graded."""
        if "</think>" in text and "<think>" not in text:  # the teacher's template had opened it
            text = "<think>\n" + text
        cells = {"response": text, "cut_off": cut_off, "prompt_tokens": prompt_tokens, "tokens": tokens}
        return self.journal.add("response", problem, **cells)

    def judge(self, entry: Entry) -> None:
        problem, text = entry["problem"], up_to_stop(entry["response"], self.recipe.rollout.stop)
        if problem in self._done or not self.needed:  # a higher --count will look at it
            return
        if fault := "cut off" if entry["cut_off"] else self._fault(problem, text, entry["tokens"]):
            self._faults[fault] += 1
            # Before any new problem, or only the easy ones would get demos.
            self.waiting.extendleft([problem] * (self._tried[problem] < self._options.tries))
        else:
            counted = {} if self._codec else {"tokens": entry["tokens"]}  # by the server
            self.journal.add("demo", problem, row=self._row(self.examples[problem], text), **counted)
            self._done.add(problem)
        self._show()

    def close(self) -> None:
        self._bar.close()
        faults = ", ".join(f"{count:,} {fault}" for fault, count in self._faults.items()) or "none"
        self.console.say(
            f"{self._spent()}; passed over {faults}", f"{len(self._done):,} demos are in {self.journal.out}"
        )

    def _no_longer_demos(self) -> list[Entry]:
        """The reward's code or the limit may have changed."""
        demos, failing = self.journal.entries["demo"], []
        for entry in (entry for entry in demos if entry["problem"] in self.examples):
            fault = self._fault(entry["problem"], entry["row"]["demo"], entry.get("tokens", 0))
            if fault not in ("", _UNGRADED):
                failing.append(entry)
        if demos and failing == demos:  # a judge that is down may give 0 to all
            remedy = "restore the reward and the limit, or pass another --out"
            raise InputError(f"every demo in {self.journal.out} now fails, the last as {fault}: {remedy}")
        return failing

    def _fault(self, problem: str, text: str, tokens: int) -> str:
        example, codec, limit = self.examples[problem], self._codec, self.recipe.rollout.max_tokens
        ids = codec.demo_ids(example.problem, text) if codec else []
        if (len(ids) or tokens) > limit:
            return f"over rollout.max_tokens ({limit:,})"
        if not text.rpartition("</think>")[2].strip():
            return "with no answer"
        prompt = codec.render(example.problem) if codec else str(example.problem)
        (verdict,) = self.grader.grade([Response(text, example, prompt, ids)])
        self._errors = [*self._errors, verdict.reason] if verdict.decided_by == "error" else []
        if verdict.failed:
            self._warn(f"grading failed: {verdict.reason}")
        return _UNGRADED if verdict.failed else "" if verdict.correct else "wrong"

    def _spent(self) -> str:
        read, written = (sum(x[key] for x in self.responses) for key in ("prompt_tokens", "tokens"))
        student = f"the student solved {sum(self._solved.values()):,} of {len(self._solved):,}; "
        return (
            student * bool(self._solved)
            + f"{len(self.responses):,} attempts, {read:,} tokens in and {written:,} out"
        )

    def _show(self) -> None:
        self._bar.set_postfix_str(self._spent(), refresh=False)
        self._bar.update(len(self._done) - self._bar.n)
