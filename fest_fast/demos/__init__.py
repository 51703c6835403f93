"""`fest-fast demos`: asks a teacher for worked solutions, and keeps the right ones."""
