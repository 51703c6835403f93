"""Private. Files become examples, examples become token ids, and those become endless streams."""
