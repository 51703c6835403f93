"""FEST: reinforcement learning with verifiable rewards, guided by a few demonstrations.

Public: the `fest-fast` command, and the names in `__all__` here, in `fest_fast.verifier`, in
`fest_fast.sandbox` and in `fest_fast.methods`. Every other module is private. Nothing heavy is imported
here, because the verifier's workers import this package.
"""

from .api import Run, evaluate, export, train
from .errors import InputError, RunError, Stopped

__version__ = "0.2.0"
__all__ = ["InputError", "Run", "RunError", "Stopped", "evaluate", "export", "train"]
