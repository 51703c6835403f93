"""What passed, failed and was measured in one `make gpu`, from the files that it wrote."""

import json
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

_MOST_RESULTS, _WIDTH = 20, 240


def lines_of_tests(path: Path) -> list[str]:
    passed, failures, skipped = 0, [], Counter[str]()
    for case in ElementTree.parse(path).iter("testcase"):
        if faults := [*case.iter("failure"), *case.iter("error")]:
            message = faults[0].get("message", "").partition("\n")[0]
            failures.append(f"  FAILED {case.get('classname')}.{case.get('name')}: {message}")
        elif (skip := case.find("skipped")) is not None:
            skipped[skip.get("message", "")] += 1
        elif case.get("name"):  # the one that an interrupt met has none
            passed += 1
    return [
        f"{path.name}: {passed} passed, {len(failures)} failed, {skipped.total()} skipped",
        *failures,
        *(f"  {count} skipped: {reason}" for reason, count in skipped.most_common()),
    ]


def lines_of_results(path: Path) -> list[str]:
    record = json.loads(path.read_text())
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    races: dict[str, list[dict[str, Any]]] = {}
    others, absent = [], dict[str, None]()
    for row in record["rows"]:
        if "not_run" in row:
            name = row.get("name") or row["pass"]
            absent[f"  not run: {name}: {row['not_run']}"] = None
        elif "seconds" in row and "name" in row and (label := row.get("task") or row.get("method")):
            race = races.setdefault(label, [])
            if not race or _size(row) == _size(race[0]):  # a benchmark starts with its main size
                race.append(row)
        else:
            others.append("  " + ", ".join(f"{key} {_short(x)}" for key, x in row.items() if x is not None))
    timed = [
        f"  {label}{_size(race[0])}: " + ", ".join(f"{row['name']} {row['seconds']:.3g} s" for row in race)
        for label, race in races.items()
    ]
    heading = f"{path.name}: {record['hardware']}; {versions}"
    return [heading, *_first(timed + others, _MOST_RESULTS), *absent]


def summary(notes: list[str], faults: dict[str, list[str]], files: list[Path]) -> str:
    """`faults` has every part, with what failed in it."""
    lines, readers = [*notes], {".xml": lines_of_tests, ".json": lines_of_results}
    for part, found in faults.items():
        lines += [f"{part}: FAILED: {fault}" for fault in found] or [f"{part}: passed"]
    for path in files:
        try:
            lines += readers[path.suffix](path) if path.suffix in readers and path.stem != "tiles" else []
        except (ElementTree.ParseError, ValueError, KeyError) as error:
            lines.append(f"{path.name}: cannot be read ({error})")
    return "\n".join(["== make gpu ==", *(line[:_WIDTH] for line in lines)]) + "\n"


def _size(row: dict[str, Any]) -> str:
    return "".join(f", {key} {row[key]}" for key in ("tokens", "width", "vocab") if key in row)


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _first(lines: list[str], most: int) -> list[str]:
    return lines[:most] + [f"  and {len(lines) - most} more"] * (len(lines) > most)
