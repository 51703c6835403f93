"""Trains several recipes in one torchrun job, since starting one takes longer than a tiny run."""

import json
import sys

from fest_fast import cli


def main():
    for arguments in json.loads(sys.argv[1]):
        if status := cli.main(arguments):
            sys.exit(status)


if __name__ == "__main__":
    main()
