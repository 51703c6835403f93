"""Writes the fuzzer's first inputs into a folder: python -m tests.verifier.fuzz_seeds FOLDER"""

import sys
from pathlib import Path

from .generate import Generator

if __name__ == "__main__":
    folder, generator = Path(sys.argv[1]), Generator(0)
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(300):
        pairs = [generator.answer_pair(), generator.number_pair(), generator.identity_pair()]
        pairs.append((generator.broken_latex(), generator.response()))
        for kind, pair in enumerate(pairs):
            (folder / f"seed-{kind}-{n}").write_bytes("\0".join(pair).encode())
