"""Runs Python that a model wrote, under bubblewrap: with no network, none of the user's files, and limits.

Reward workers import this, so it stays light.
"""

import os
import resource
import selectors
import shutil
import signal
import site
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Literal

from .errors import RunError

__all__ = ["Execution", "Limits", "SandboxError", "require_sandbox", "run_python"]

_MIB, _NOBODY, _OPEN_FILES = 2**20, "65534", 64
_PROGRAM, _SCRATCH = "/program.py", "/tmp"
# Not all of /usr, since a container often has the user's project in /usr/src.
_SYSTEM = (
    "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/share/zoneinfo /etc/alternatives /etc/ld.so.cache"
)
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "HOME": _SCRATCH, "LANG": "C.UTF-8", "PYTHONHASHSEED": "0"}
_ENVIRONMENT |= {"OMP_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}  # both would use up the other limits


class SandboxError(RunError):
    """No sandbox could start, so the code was not run."""


@dataclass(frozen=True)
class Limits:
    seconds: float = 5  # on the clock
    memory_mib: int = 1024  # the address space of each process
    processes: int = 16  # with threads
    output_bytes: int = _MIB  # of stdout and stderr together
    scratch_mib: int = 16  # of /tmp, which is the working folder, and of /dev/shm

    def __post_init__(self) -> None:
        if not all(limit > 0 for limit in vars(self).values()):  # to bubblewrap, 0 is no limit
            raise ValueError(f"each limit must be above 0: {self}")


@dataclass(frozen=True)
class Execution:
    stdout: str
    stderr: str
    status: int  # as a shell gives it: 128 + N for signal N
    exceeded: Literal["", "time", "output"] = ""  # the limit that it was killed for; the others make it raise


def run_python(code: str, stdin: str = "", limits: Limits = Limits()) -> Execution:
    """As a script, with this interpreter and its libraries. Nothing that it starts or writes outlives it."""
    require_sandbox()
    return _run(code, stdin, limits)


@cache
def require_sandbox() -> None:
    """Raises `SandboxError` unless one can start."""
    trial = _run("", "", Limits(seconds=60))
    if trial.status:
        raise _refusal(f"Python does not start in it ({trial.stderr.strip()[-200:] or trial.status})")


def _run(code: str, stdin: str, limits: Limits) -> Execution:
    with ExitStack() as stack:
        program, given, report = (stack.enter_context(_in_memory(text)) for text in (code, stdin, ""))
        process = subprocess.Popen(
            _command(program.fileno(), report.fileno(), limits),
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=(program.fileno(), report.fileno()),
            env={},
            process_group=0,
        )
        with process:
            try:
                stdout, stderr, exceeded = _watch(process, limits)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if not exceeded and b"exit-code" not in os.pread(report.fileno(), _MIB, 0):
            raise _refusal(stderr.strip()[-200:] or f"bwrap ended with status {process.returncode}")
    return Execution(stdout, stderr, 128 + signal.SIGKILL if exceeded else process.returncode, exceeded)


def _watch(
    process: "subprocess.Popen[bytes]", limits: Limits
) -> tuple[str, str, Literal["", "time", "output"]]:
    """Until it ends, or exceeds a limit."""
    assert process.stdout and process.stderr
    written = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
    deadline, room = time.monotonic() + limits.seconds, limits.output_bytes
    with selectors.DefaultSelector() as selector:
        for pipe in written:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map() and room >= 0 and (left := deadline - time.monotonic()) > 0:
            for key, _ in selector.select(min(left, 3600)):
                if not (piece := os.read(key.fd, 2**16)):
                    selector.unregister(key.fd)
                written[key.fd] += piece[: max(room, 0)]
                room -= len(piece)
    with suppress(subprocess.TimeoutExpired):
        process.wait(deadline - time.monotonic() if room >= 0 else 0)
    stdout, stderr = (text.decode(errors="replace") for text in written.values())
    return stdout, stderr, "output" if room < 0 else "time" if process.returncode is None else ""


def _command(program: int, report: int, limits: Limits) -> list[str]:
    if not (found := shutil.which("bwrap")):
        raise _refusal("bwrap is not on the PATH")
    bwrap, scratch = os.path.realpath(found), ["--size", str(limits.scratch_mib * _MIB), "--tmpfs"]
    environment = _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(_user_libraries())}
    command = [
        bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--new-session",
        "--die-with-parent", "--json-status-fd", str(report), "--hostname", "sandbox",
        "--dev", "/dev", *scratch, "/dev/shm", *scratch, _SCRATCH, *_read_only(_interpreter()),
        "--ro-bind-data", str(program), _PROGRAM, "--remount-ro", "/dev", "--remount-ro", "/",
        "--chdir", _SCRATCH, *(word for pair in environment.items() for word in ("--setenv", *pair)),
        "prlimit", *_resource_limits(limits), sys.executable, "-u", _PROGRAM,
    ]  # fmt: skip
    return [*_as_nobody(bwrap), *command] if _is_root() else command


def _resource_limits(limits: Limits) -> Iterator[str]:
    """Set inside, where only the sandbox's own processes count. Its first is bubblewrap's."""
    wanted = {"as": limits.memory_mib * _MIB, "nproc": limits.processes + 1, "nofile": _OPEN_FILES}
    for name, limit in (wanted | {"fsize": limits.scratch_mib * _MIB, "core": 0}).items():
        _, inherited = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
        yield f"--{name}={limit if inherited == resource.RLIM_INFINITY else min(limit, inherited)}"


def _is_root() -> bool:
    """The machine's, and not a rootless container's."""
    return os.getuid() == 0 and Path("/proc/self/uid_map").read_text().split()[:2] == ["0", "0"]


def _as_nobody(bwrap: str) -> list[str]:
    """No limit on processes binds root. The outer mounts let nobody reach an interpreter in root's home."""
    visible = [*_interpreter(), bwrap, str(Path(bwrap).parents[1] / "lib")]
    return [
        bwrap, "--unshare-pid", "--die-with-parent", "--dir", _SCRATCH, *_read_only(visible),
        "--dev", "/dev", "--proc", "/proc", "--bind", "/proc/sys", "/proc/sys", "--chdir", "/",
        "/usr/bin/setpriv", "--reuid", _NOBODY, "--regid", _NOBODY, "--clear-groups", "--inh-caps", "-all",
    ]  # fmt: skip


def _interpreter() -> list[str]:
    """Never a whole prefix, which may be the project's folder, or home."""
    prefixes = [sys.prefix, sys.base_prefix, os.path.realpath(sys.base_prefix)]
    own = [os.path.join(prefix, part) for prefix in prefixes for part in ("lib", "lib64", "pyvenv.cfg")]
    return [*_SYSTEM.split(), *own, *_user_libraries(), os.path.realpath(sys.executable), sys.executable]


def _user_libraries() -> list[str]:
    return [site.getusersitepackages()] if site.ENABLE_USER_SITE else []


def _read_only(paths: list[str]) -> Iterator[str]:
    for path in dict.fromkeys(paths):
        if any(str(parent) in paths for parent in Path(path).parents):
            continue
        yield from ("--dir", os.path.dirname(path))  # or bubblewrap makes it for its owner alone
        if path == sys.executable and os.path.islink(path):  # it finds its libraries from where it really is
            yield from ("--symlink", os.path.realpath(path), path)
        else:
            yield from ("--ro-bind-try", path, path)


@contextmanager
def _in_memory(text: str) -> Iterator[IO[bytes]]:
    with open(os.memfd_create("sandbox"), "w+b") as file:
        file.write(text.encode(errors="replace"))
        file.seek(0)
        yield file


def _refusal(cause: str) -> SandboxError:
    return SandboxError(
        f"a model's code runs only in a sandbox, and none can start: {' '.join(cause.split())}. It needs "
        "bubblewrap 0.8 or later (apt-get install bubblewrap), and user namespaces"
    )
