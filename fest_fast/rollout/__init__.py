"""Private. Samples responses with an engine, and has them graded."""
