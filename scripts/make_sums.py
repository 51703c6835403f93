"""Prints the quickstart's problems: python scripts/make_sums.py > fest_fast/recipes/sums.jsonl"""

import json
from itertools import product

for a, b in product(range(1, 10), repeat=2):
    row = {
        "problem": f"What is {a} + {b}?",
        "answer": str(a + b),
        "demo": f"{a} + {b} = {a + b}. The answer is {a + b}.",
        "source": "generated",
    }
    print(json.dumps(row))
