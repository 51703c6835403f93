"""Finds a method by name: one of ours, or "package.module:name"."""

import re

from ..errors import InputError
from ..own_code import Named, imported
from ..recipe.values import kind_of
from .base import DEMO_ROLLOUTS, Method
from .chord import ChordPhi
from .distill import Distill
from .fest import FestDPO, FestGRPO, FestGRPOFixed, FestGRPOOnlyNLL, FestGRPOOnlyPG
from .grpo import GRPO, GRPOG
from .hpt import HPT, HPTG
from .luffy import LUFFY
from .mifo import MIFO
from .relift import ReLIFT, ReLIFTG
from .sft import SFT
from .spin import SPIN
from .srft import SRFT

METHODS: dict[str, type[Method]] = {
    "fest-grpo": FestGRPO,
    "fest-dpo": FestDPO,
    "grpo": GRPO,
    "grpo-g": GRPOG,
    "sft": SFT,
    "spin": SPIN,
    "luffy": LUFFY,
    "hpt": HPT,
    "hpt-g": HPTG,
    "relift": ReLIFT,
    "relift-g": ReLIFTG,
    "chord-phi": ChordPhi,
    "srft": SRFT,
    "mifo": MIFO,
    "fest-grpo-nll": FestGRPOOnlyNLL,
    "fest-grpo-pg": FestGRPOOnlyPG,
    "fest-grpo-fixed": FestGRPOFixed,
    "distill": Distill,
}


def find_method(name: str) -> type[Method]:
    if name in METHODS:
        return METHODS[name]
    if not (isinstance(name, Named) or re.fullmatch(r"[\w.]+:\w+", name)):
        raise InputError(
            f'there is no method {name!r}; the methods are {", ".join(METHODS)}, or "package.module:name"'
        )
    method = imported(name, "the method")
    if fault := _fault(method):
        raise InputError(f"the method {name!r} {fault}")
    return method


def _fault(method: object) -> str | None:
    """Declarations that would otherwise train on less than their author meant."""
    if not (isinstance(method, type) and issubclass(method, Method)):
        return "must be a subclass of fest_fast.methods.Method"
    if method.demo_rollouts not in DEMO_ROLLOUTS:
        return f"has demo_rollouts = {method.demo_rollouts!r}, which is none of {', '.join(DEMO_ROLLOUTS)}"
    if not method.uses_demos and (
        method.on_demos is not Method.on_demos or method.demo_rollouts != "none" or not method.uses_problems
    ):
        return "needs uses_demos = True, or it will be given no demos"
    for name, default in method.settings.items():
        if not (str(name).isidentifier() and name.isascii() and kind_of(default)):
            return f"has the setting {name!r}, which needs a plain name and a default that a flag can give"
    return None
