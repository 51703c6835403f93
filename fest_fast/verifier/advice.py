"""What a user should hear when a reward seems to be misread, or their code fails."""

import traceback
from collections import Counter
from collections.abc import Iterable, Sequence

from ..records import Verdict


def right_at_warning(lowest: float, highest: float, share_right: float) -> str:
    """Graded rewards may all lie on one side of the threshold. Empty if they do not."""
    seen = f"rewards run from {lowest:g} to {highest:g}"
    if share_right == 0 and (highest > 0 or lowest < highest):
        return f"warning: {seen}, and none counts as right: if some should, lower reward.right_at"
    if share_right == 1 and lowest < highest:
        return f"warning: {seen}, and all count as right: if some should not, raise reward.right_at"
    return ""


def failures(verdicts: Iterable[Verdict]) -> tuple[int, str]:
    """How many timed out or raised, and the commonest reason."""
    reasons = Counter(v.reason for v in verdicts if v.failed)
    return reasons.total(), reasons.most_common(1)[0][0] if reasons else ""


def environment_failure(verdicts: Sequence[Verdict], above: float = 0) -> str:
    """Empty unless it failed in over that share of the rollouts."""
    counts = Counter(verdict.reason for verdict in verdicts if verdict.decided_by == "environment")
    if counts.total() <= above * len(verdicts):
        return ""
    where = f"in {counts.total()} of {len(verdicts)} rollouts"
    return f"the environment failed {where}, most often with: {counts.most_common(1)[0][0]}"


def describe_error(error: BaseException, ours: tuple[str, ...], what: str = "") -> str:
    """With the traceback's last frame, and the user's own line if that frame is in another file."""
    if isinstance(error, SystemExit):
        what = f"the function exited with status {error.code or 0!r}"
    what = (what or f"{type(error).__name__}: {error}")[:300]
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    places = dict.fromkeys(f"{f.filename}, line {f.lineno}, in {f.name}" for f in frames[-1:] + own[-1:])
    return f"{what} ({'; from '.join(places)})" if places else what
