"""A problem as the model is asked it, whatever shape its file gave it."""

import json
from typing import Any, NamedTuple


class Message(NamedTuple):
    role: str
    content: str
    extra: str = "{}"  # any other keys, such as tool_calls; as JSON, so that a message can be hashed


class Conversation(tuple[Message, ...]):
    """It ends with the user's message. That of a blank cell is empty."""

    __slots__ = ()

    @classmethod
    def of(cls, question: str) -> "Conversation":
        return cls([Message("user", question)] if question else [])

    @property
    def question(self) -> str:
        return self[-1].content if self else ""

    def asking(self, question: str) -> "Conversation":
        """With another last message."""
        return Conversation([*self[:-1], Message("user", question)])

    def messages(self) -> list[dict[str, Any]]:
        """As a chat template takes them."""
        return [{"role": role, "content": content, **json.loads(extra)} for role, content, extra in self]

    def tools(self) -> list[dict[str, Any]]:
        return []

    def cells(self) -> dict[str, Any]:
        """For a file that is written: the problem as text, and what lets a chat be read back as one."""
        return (
            {"problem": str(self), "messages": self.messages()} if len(self) > 1 else {"problem": str(self)}
        )

    def __str__(self) -> str:
        """All that the model is told. Stored evaluations know a problem by this text."""
        if len(self) < 2:
            return self.question
        return "\n\n".join(f"{message.role}: {message.content}" for message in self)
