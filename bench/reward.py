"""A reward for random models. Workers import this, so it stays light."""

import zlib


def coin(response: str, answer: str) -> float:
    """No response is right where the answer is 0, so that problem's group ties."""
    return zlib.crc32(response.encode()) % 2 * (answer != "0")
