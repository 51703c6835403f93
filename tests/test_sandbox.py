"""The sandbox, with the real bubblewrap. Where the tests run as root, each is also run as a user."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import fest_fast
from fest_fast.sandbox import Limits, SandboxError, require_sandbox, run_python

USER = 54321
# The package's own __init__ is left out, so that any Python can run this.
CALLER = """
import json, sys
from fest_fast.sandbox import Limits, run_python
code, stdin, limits = json.load(sys.stdin)
print(json.dumps(vars(run_python(code, stdin, Limits(**limits)))))
"""


@pytest.fixture(scope="module", params=["as it is", "as a user"])
def home(request):
    """With the user's environment and project in it, and a function that starts a caller there."""
    as_user = request.param == "as a user"
    if as_user and os.getuid():
        pytest.skip("the tests do not run as root")
    python = shutil.which("python3", path=os.defpath) if as_user else sys.executable  # ours may be in /root
    if not python:
        pytest.skip("the system has no python3 for a user to run")
    with tempfile.TemporaryDirectory() as name:
        (package := Path(name, "fest_fast")).mkdir()
        for module in ("sandbox.py", "errors.py", "terminal.py"):
            shutil.copy(Path(fest_fast.__file__).with_name(module), package)
        subprocess.run([python, "-m", "venv", "--without-pip", name], check=True)
        (next(Path(name).glob("lib/*/site-packages")) / "library.py").write_text("NAME = 'installed'")
        who = {"user": USER, "group": USER, "extra_groups": []} if as_user else {}
        if as_user:
            subprocess.run(["chown", "-hR", f"{USER}:{USER}", name], check=True)

        def start():
            environment = {"PATH": os.environ["PATH"], "HOME": name, "TOKEN": "secret"}
            pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
            command = [f"{name}/bin/python", "-c", CALLER]
            return subprocess.Popen(command, cwd=name, env=environment, text=True, **pipes, **who)

        yield SimpleNamespace(path=Path(name), start=start)


@pytest.fixture
def run(home):
    def run(code, stdin="", **limits):
        out, _ = home.start().communicate(json.dumps([code, stdin, {"seconds": 60} | limits]))
        return SimpleNamespace(**json.loads(out))

    return run


def test_it_gives_the_output_and_the_status(run):
    ran = run("import sys, library\nprint(input(), library.NAME)\nsys.exit('é')", "given")
    assert vars(ran) == {"stdout": "given installed\n", "stderr": "é\n", "status": 1, "exceeded": ""}
    assert run("import os\nos.kill(os.getpid(), 15)").status == 143


def test_the_users_files_and_variables_are_out_of_reach(run, home):
    (file := home.path / "thesis.txt").write_text("kept")
    file.chmod(0o666)
    for action in (f"os.remove({str(file)!r})", f"open({str(file)!r})", "open('thesis.txt')"):
        assert "FileNotFoundError" in run(f"import os\n{action}").stderr
    assert "Read-only file system" in run("import library\nopen(library.__file__, 'w')").stderr
    assert file.read_text() == "kept"
    shown = run("import os\nprint(os.environ, os.path.exists('/proc/self'))").stdout
    assert "secret" not in shown and shown.endswith("False\n")


def test_a_listener_on_loopback_is_out_of_reach(run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ran = run(f"import socket\nsocket.create_connection({listener.getsockname()})")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "ConnectionRefusedError" in ran.stderr


FORKS = """
import os, time
for made in range(40):
    try:
        if not os.fork():
            time.sleep(60)
            os._exit(0)
    except BlockingIOError:
        break
print(made)
"""


def test_processes_are_limited(run):
    assert run(FORKS, processes=5).stdout == "4\n"


def test_memory_is_limited(run):
    assert run("bytearray(2**27)", memory_mib=256).status == 0
    assert "MemoryError" in run("bytearray(2**28)", memory_mib=256).stderr
    assert "Cannot allocate" in run("import mmap\nmmap.mmap(-1, 2**28)", memory_mib=256).stderr


@pytest.mark.parametrize("folder", [".", "/dev/shm", "/", "/dev"])
def test_files_are_limited(run, folder):
    code = f"for n in range(9): open('{folder}/' + str(n), 'wb', 0).write(bytes(2**20)); print(n)"
    ran = run(code, scratch_mib=2)
    expected = (["0", "1"], "No space") if folder in (".", "/dev/shm") else ([], "Read-only")
    assert ran.stdout.split() == expected[0] and expected[1] in ran.stderr


def test_output_is_limited(run):
    ran = run("while True: print('abcd')", output_bytes=12)
    assert (ran.stdout, ran.exceeded, ran.status) == ("abcd\nabcd\nab", "output", 137)


@pytest.mark.parametrize("before", ["", "os.close(1); os.close(2)"])
def test_time_is_limited(run, before):
    ran = run(f"import os, time\n{before}\ntime.sleep(600)", seconds=0.5)
    assert (ran.exceeded, ran.status) == ("time", 137)


@pytest.mark.parametrize(
    "end", ["it exits", pytest.param("it overruns", marks=pytest.mark.slow), "its caller is killed"]
)
def test_nothing_outlives_it(home, end):
    marker = f"600.{os.getpid()}"
    code = "import signal, subprocess, sys, time\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit())\n"
    code += f"subprocess.Popen(['sleep', '{marker}'], start_new_session=True)\ntime.sleep(600)"
    with home.start() as caller:
        caller.stdin.write(json.dumps([code, "", {"seconds": 4 if end == "it overruns" else 600}]))
        caller.stdin.close()
        sleeps = []
        while not sleeps:
            assert caller.poll() is None
            time.sleep(0.01)
            with suppress(psutil.NoSuchProcess):
                sleeps = [x for x in psutil.Process(caller.pid).children(True) if marker in x.cmdline()]
        if end == "it exits":
            sleeps[0].parent().terminate()
        elif end == "its caller is killed":
            caller.kill()
        caller.stdout.read()
    _, left = psutil.wait_procs(sleeps, timeout=30)
    assert not left


@pytest.mark.parametrize("cause", ["bwrap is not on the PATH", "Can't find source"])
def test_where_none_can_start_the_code_is_not_run(tmp_path, monkeypatch, cause):
    require_sandbox()
    if "PATH" in cause:
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        monkeypatch.setattr(
            "fest_fast.sandbox._read_only", lambda _: ["--ro-bind", f"{tmp_path}/absent", "/a"]
        )
    with pytest.raises(SandboxError, match=f"none can start: .*{cause}"):
        run_python(f"open('{tmp_path}/ran', 'w')")
    assert not (tmp_path / "ran").exists()


def test_no_limit_can_be_switched_off_by_0():
    with pytest.raises(ValueError, match="above 0"):
        Limits(scratch_mib=0)


def test_it_is_light_to_import():
    code = "import sys, fest_fast.sandbox; assert not {'torch', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(fest_fast.__file__).parents[1])
