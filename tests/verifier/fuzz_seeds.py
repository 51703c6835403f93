"""Writes the fuzzer's first inputs into a folder: python -m tests.verifier.fuzz_seeds FOLDER"""

import sys
from pathlib import Path

from . import test_comparing, test_finding
from .generate import Generator

if __name__ == "__main__":
    folder, generator = Path(sys.argv[1]), Generator(0)
    folder.mkdir(parents=True, exist_ok=True)
    responses = [
        response for response, _ in test_finding.MARKED + test_finding.CORRECTED + test_finding.CLOSING
    ]
    written = [("12", response, test_finding.PRIMES) for response in responses + test_finding.GUESSES]
    written += [
        (gold, x, f"Find ${x}$.") for gold, right, wrong in test_comparing.CASES for x in right + wrong
    ]
    for n, texts in enumerate(written):
        (folder / f"seed-written-{n}").write_bytes("\0".join(texts).encode())
    for n in range(300):
        pairs = [generator.answer_pair(), generator.number_pair(), generator.identity_pair()]
        pairs.append((generator.broken_latex(), generator.response()))
        for kind, pair in enumerate(pairs):
            (folder / f"seed-{kind}-{n}").write_bytes("\0".join(pair).encode())
