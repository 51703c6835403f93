"""A test that sets an attribute which one of our objects lacks fails, as `monkeypatch.setattr` would.

After a renaming, such a test would go on passing, and test nothing.
"""

import sys
from enum import Enum
from pathlib import Path

_TESTS = str(Path(__file__).parent)


def refuse_new_attributes(packages):
    """In the classes of their modules that are imported by now."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in packages and str(getattr(module, "__file__", "")).endswith(".py"):
            for kind in list(vars(module).values()):
                if isinstance(kind, type) and kind.__module__ == name and not issubclass(kind, Enum | tuple):
                    kind.__setattr__ = _strict(kind.__setattr__)


def _strict(assign):
    def checked(target, name, value):
        caller = sys._getframe(1)
        is_a_test = (file := caller.f_code.co_filename).startswith(_TESTS) and file != __file__
        if is_a_test and caller.f_code.co_varnames[:1] != ("self",) and not hasattr(target, name):
            raise AttributeError(f"{type(target).__name__} has no {name} to replace")
        assign(target, name, value)

    return checked
