"""Grades responses against gold answers, and never hangs."""

from ._verifier import Verdict, Verifier

__all__ = ["Verdict", "Verifier"]
