"""When do demonstrations pay? Six ways to train, on three tasks, at equal cost: see docs/reproduce.md."""
