"""Debian's Firefox, over its own Marionette protocol: Playwright drives only builds of its own."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager


class Firefox:
    """With the few methods of a Playwright tab that the tests of layout use."""

    def __init__(self, stream, folder):
        self._stream, self._frame, self._size = stream, folder / "frame.html", {}
        self._read()
        self.send("WebDriver:NewSession")
        self.send("WebDriver:SetWindowRect", width=1400, height=1100)

    def set_viewport_size(self, size):
        self._size = size

    def goto(self, url):
        """In a frame, since a window cannot be as narrow as a phone."""
        size = "width={width} height={height}".format(**self._size)
        self._frame.write_text(f'<body style="margin: 0"><iframe frameborder=0 {size} src="{url}"></iframe>')
        self.send("WebDriver:Navigate", url=self._frame.as_uri())
        self.send("WebDriver:SwitchToFrame", id=0)

    def evaluate(self, function):
        return self.send("WebDriver:ExecuteScript", script=f"return ({function})()")["value"]

    def tap(self, selector):
        (element,) = self.send("WebDriver:FindElement", using="css selector", value=selector)[
            "value"
        ].values()
        self.send("WebDriver:ElementClick", id=element)
        away = {"type": "pointer", "id": "mouse", "actions": [{"type": "pointerMove", "x": 200, "y": 500}]}
        self.send("WebDriver:PerformActions", actions=[away])

    def send(self, command, **parameters):
        message = json.dumps([0, 0, command, parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read()
        assert not error, error
        return result

    def _read(self):
        length = b""
        while (character := self._stream.read(1)).isdigit():
            length += character
        return json.loads(self._stream.read(int(length)))


@contextmanager
def firefox(program, folder):
    (folder / "user.js").write_text('user_pref("marionette.port", 0);\n')  # any that is free
    command = [program, "--headless", "--marionette", "--offline", "--no-remote", "--profile", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port, deadline = folder / "MarionetteActivePort", time.monotonic() + 120
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as connection:
                yield Firefox(connection.makefile("rwb"), folder)
        finally:
            process.terminate()
