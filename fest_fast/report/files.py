"""Reads JSON that a trainer may still be writing, and refuses what has the wrong shape."""

import gzip
import json
import mmap
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ..errors import InputError, first_line


class Record(BaseModel):
    """The keys that the page needs. Others are passed over."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


R = TypeVar("R", bound=Record)


@contextmanager
def reading(path: Path, place: str = "") -> Iterator[None]:
    """Turns a failure to read or parse the file into one message."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(": ".join(filter(None, [f"{path}{place}", key, fault["msg"]]))) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}{place} is damaged: {getattr(error, 'msg', first_line(error))}") from None


def records(path: Path, kind: type[R], backwards: bool = False) -> Iterator[R]:
    """One a line, read only as they are asked for. A last line that is half written is left out."""
    with reading(path):
        content = _content(path)
    lines = _lines_from_the_end(content) if backwards else (x[0] for x in re.finditer(rb".*\n|.+", content))
    for number, line in enumerate(lines, 1):
        with reading(path, f", row {number} from the end" if backwards else f", row {number}"):
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                if line.strip() and line.endswith(b"\n"):
                    raise
                continue
            record = kind.model_validate(row)
        yield record


def _content(path: Path) -> bytes | mmap.mmap:
    """An evaluation's responses may take gigabytes, so a file is mapped. Only one step's are compressed."""
    with path.open("rb") as file:
        if path.suffix == ".gz":
            return gzip.decompress(file.read())
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.peek(1) else b""


def _lines_from_the_end(content: bytes | mmap.mmap) -> Iterator[bytes]:
    end = len(content)
    while end:
        start = content.rfind(b"\n", 0, end - 1) + 1
        yield content[start:end]
        end = start
