"""A problem as the model is asked it, and a demo as it answers, whatever shape their file gave them."""

import json
from itertools import pairwise
from typing import Any, NamedTuple


class Message(NamedTuple):
    role: str
    content: str
    extra: str = "{}"  # any other keys, such as tool_calls; as JSON, so that a message can be hashed
    tools: str = "[]"  # the schemas that come with a question
    fault: str = ""  # why a chat with this message cannot be trained on


class Conversation(tuple[Message, ...]):
    """A problem ends with the user's message, or with results of tools. That of a blank cell is empty."""

    __slots__ = ()

    @classmethod
    def of(cls, question: str) -> "Conversation":
        return cls([Message("user", question)] if question else [])

    @property
    def asked_at(self) -> int:
        return max((n for n, message in enumerate(self) if message.role == "user"), default=len(self) - 1)

    @property
    def question(self) -> str:
        return self[self.asked_at].content if self else ""

    @property
    def fault(self) -> str:
        return next((message.fault for message in self if message.fault), "")

    def asking(self, question: str, **changes: str) -> "Conversation":
        """With another last message of the user's."""
        at, asked = self.asked_at, self[self.asked_at] if self else Message("user", "")
        return Conversation([*self[:at], asked._replace(content=question, **changes), *self[at + 1 :]])

    def messages(self) -> list[dict[str, Any]]:
        """As a chat template takes them."""
        return [{"role": each.role, "content": each.content, **json.loads(each.extra)} for each in self]

    def tools(self) -> list[dict[str, Any]]:
        return [tool for message in self for tool in json.loads(message.tools)]

    def cells(self) -> dict[str, Any]:
        """For a file that is written: the problem as text, and what lets a chat be read back as one."""
        cells = {"problem": str(self), "messages": len(self) > 1 and self.messages(), "tools": self.tools()}
        return {name: cell for name, cell in cells.items() if cell or name == "problem"}

    def __str__(self) -> str:
        """All that the model is told. Stored evaluations know a problem by this text."""
        if len(self) < 2:
            return self[0].content if self else ""
        return "\n\n".join(f"{message.role}: {message.content}" for message in self)


class Transcript(str):
    """A demo that is more than text. As text it is its last turn, which is what a reward is given."""

    fault: str  # why it cannot be trained on
    turns: Conversation  # from the assistant's first to its last
    opening: str  # the user's message before those, where the problem comes from another column

    @classmethod
    def of(cls, turns: Conversation, opening: str = "") -> str:
        last = turns.messages()[-1]
        calls = [json.dumps(call["function"], ensure_ascii=False) for call in last.get("tool_calls", ())]
        text = thought(last) + "\n".join(filter(None, [last["content"], *calls]))
        if turns == (Message("assistant", text),):
            return text
        fault = turns.fault or ("" if text else "whose last turn is empty")
        if ("assistant", "assistant") in pairwise(turn.role for turn in turns):
            fault = "with two of the assistant's messages in a row"
        demo = cls(text or fault)
        demo.fault, demo.turns, demo.opening = fault, turns, opening if len(turns) > 1 else ""
        return demo


def turns_of(demo: str) -> Conversation:
    return demo.turns if isinstance(demo, Transcript) else Conversation([Message("assistant", demo)])


def thought(message: dict[str, Any]) -> str:
    """Its reasoning as text, for where a template has no place for that."""
    reasoning = message.get("reasoning_content")
    return f"<think>\n{reasoning.strip()}\n</think>\n\n" if reasoning else ""
