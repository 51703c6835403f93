"""A teacher behind an OpenAI-compatible server."""

import os
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import openai

from ..errors import InputError, RunError
from ..redaction import SHORTEST_KEY, secrets_in, without_secrets
from .collection import Collection

_FAILURES_IN_A_ROW = 5  # fewer may be their problems' fault
_TIMEOUT = openai.Timeout(3600, connect=10)  # a request that times out is paid for twice
_UNFINISHED = ("length", "content_filter", "abort", "error")
_FIELDS = {
    "eval.max_tokens": "max_completion_tokens",
    "eval.temperature": "temperature",
    "eval.top_p": "top_p",
}


class Server:
    def __init__(self, options: Namespace, settings: dict[str, Any]) -> None:
        key = os.environ.get(options.key_env, "").strip() if options.key_env else ""
        if options.key_env and not (key and key.isascii() and key.isprintable()):
            raise InputError("--key-env must be the name of an environment variable that holds a key")
        try:
            url, self._secrets = urlsplit(options.teacher), [key, *secrets_in(options.teacher)]
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError
            # Or the client sends OpenAI's key and headers, from its own variables, to whatever URL it has.
            with patch.dict(os.environ, {k: x for k, x in os.environ.items() if k[:7] != "OPENAI_"}, True):
                self._client = openai.OpenAI(
                    base_url=url._replace(query="").geturl(),
                    default_query=dict(parse_qsl(url.query)),
                    api_key=key or "none",
                    max_retries=4,
                    timeout=_TIMEOUT,
                )
        except Exception:  # its own text would quote the URL
            raise InputError("--teacher is not a model, nor a URL such as http://127.0.0.1:8000/v1") from None
        self._address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        self._at_once, self._name = options.concurrency or 8, options.teacher_name or self._only_model()
        # Only those that the user chose, since some servers refuse any temperature.
        self._fields = {field: settings[key] for key, field in _FIELDS.items() if key in settings}
        self.about = {"teacher": self._name, "server": self._address}

    def teach(self, work: Collection) -> None:
        """Never asks for more than may be needed, and waits for all that it has asked."""
        ended: SimpleQueue[Any] = SimpleQueue()

        def ask(problem: str) -> None:
            try:
                messages, system = work.examples[problem].problem.messages(), work.recipe.data.system_prompt
                if system and messages[0]["role"] != "system":
                    messages.insert(0, {"role": "system", "content": system})
                ended.put((problem, work.record(problem, *self._ask(messages))))
            except Exception as error:
                ended.put((problem, error))

        running, failures = 0, list[Exception]()
        while True:
            room = min(self._at_once, work.needed) - running if len(failures) < _FAILURES_IN_A_ROW else 0
            for problem in work.take(room):
                threading.Thread(target=ask, args=[problem], daemon=True).start()  # Ctrl-C need not wait
                running += 1
            if not running:
                break
            (problem, outcome), running = ended.get(), running - 1
            if isinstance(outcome, _Failed):
                failures.append(outcome)
                work.give_up(problem, str(outcome))
            elif isinstance(outcome, Exception):
                raise outcome
            else:
                failures.clear()
                work.judge(outcome)
        if len(failures) >= _FAILURES_IN_A_ROW:
            raise RunError(f"{failures[-1]}; {work.needed:,} demos are missing, and the same command resumes")

    def _ask(self, messages: Any) -> tuple[str, bool, int, int]:
        with self._explaining_failure():
            reply = self._client.chat.completions.create(
                model=self._name, messages=messages, extra_body=self._fields
            )
            message, usage = reply.choices[0].message, reply.usage
            text = message.content or ""
            if thought := getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None):
                text = f"<think>\n{thought.strip()}\n</think>\n\n{text.lstrip()}"
            text = without_secrets(text, (x for x in self._secrets if len(x) >= SHORTEST_KEY))
            tokens = (int(getattr(usage, name, 0) or 0) for name in ("prompt_tokens", "completion_tokens"))
            cut_off = reply.choices[0].finish_reason in _UNFINISHED
            return text.encode(errors="replace").decode(), cut_off, next(tokens), next(tokens)

    def _only_model(self) -> str:
        with self._explaining_failure():
            names = [str(x.id) for x in self._client.models.list().data]
        if len(names) != 1:
            some = without_secrets(", ".join(names[:10]), self._secrets)
            raise InputError(f"{self._address} has {len(names)} models ({some}): pass --teacher-name")
        return names[0]

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            status = getattr(error, "status_code", "")
            told = f"{status} {getattr(error, 'body', None) or error}"
            cause = " ".join(without_secrets(told, self._secrets).split())[:400]
            if not isinstance(error, openai.OpenAIError):  # the client does not check a reply's shape
                cause = f"its reply is not in OpenAI's format ({cause})"
            hints: dict[Any, str] = {401: " (--key-env names its key)", 404: " (does the URL end in /v1?)"}
            raise _Failed(f"a request to {self._address} failed{hints.get(status, '')}: {cause}") from None


class _Failed(RunError):
    """After the client's retries."""
