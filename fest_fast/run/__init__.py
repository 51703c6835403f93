"""Private. What a run leaves behind and shows: its folder, metrics, checkpoints and console."""
