import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fest_fast.cli import main
from tests.trainer.conftest import tiny_folder, workshop  # noqa: F401


def completion(content, finish_reason="stop", tokens=7, **more):
    message = {"role": "assistant", "content": content, **more}
    usage = {"prompt_tokens": 5, "completion_tokens": tokens}
    return 200, {
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": usage,
    }


def right(question):
    return completion(f"so \\boxed{{{question.split()[-1]}}}")


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self._send(*self.server.reply(body["messages"][-1]["content"]))

    def _send(self, status, reply):
        self.server.heard.append(f"{self.path}\n{self.headers}")
        content = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if isinstance(reply, str) else "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Teacher(ThreadingHTTPServer):
    """On loopback. `reply` makes a status and a body of a question."""

    request_queue_size = 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.models, self.bodies, self.heard, self.reply = ["wise"], [], [], right
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def asked(self):
        return [body["messages"][-1]["content"] for body in self.bodies]


@pytest.fixture
def server():
    with Teacher() as teacher:
        yield teacher


@pytest.fixture
def demos(tmp_path, monkeypatch, capsys):
    """Runs the command on ten problems, and gives all that it said."""
    monkeypatch.chdir(tmp_path)
    rows = [{"question": f"say {n}", "answer": str(n), "level": {"of": n}} for n in range(10)]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run(teacher, line, *words, status=0, file="in.jsonl"):
        capsys.readouterr()
        got = main(["demos", file, "--teacher", str(teacher), *line.split(), *words])
        said = "".join(capsys.readouterr())
        assert got == status, said
        return said

    return run
