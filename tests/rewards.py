"""Reward functions for the tests. Workers import this, so it stays light."""

import os
import sys
import time
import zlib


def coin(response, answer):
    """Right about a third of the time, so that groups are all wrong, mixed, and sometimes all right."""
    return zlib.crc32(f"{response} {answer}".encode()) % 3 == 0


def starts_right(response, answer):
    return response.split()[:1] == [answer]


def starts_as_in_row(response, answer, row):
    return starts_right(response, row["first"])


def obey(response, answer):
    """Does what the response says."""
    print("noise")
    if response == "hang":
        time.sleep(600)
    if response == "die":
        os._exit(7)
    if response == "raise":
        raise KeyError(answer)
    if response == "torch?":
        return "torch" in sys.modules
    return time.monotonic() if response == "clock" else float(response)


def fails_on_9(response, answer):
    return 1 / (answer != "9")


def never(response, answer):
    time.sleep(1000)


def graded_by_row(response, answer, row):
    words = len(response.split())
    return {"reward": 0.95 if words % 2 == row["Wanted"] % 2 else 0.05, "words": words}


def hundred_times_coin(response, answer):
    return 100 * coin(response, answer)


def nothing(response, answer):
    return 0
