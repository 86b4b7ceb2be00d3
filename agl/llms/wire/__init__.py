"""The wire formats. Each is a module that has the names of `Format`."""

from importlib import import_module
from typing import Any, Protocol, cast

from agl._base.messages import Message
from agl.llms.wire.draft import Draft

APIS = ("chat", "responses", "anthropic")
Body = tuple[bytes | bytearray, ...]  # in pieces, so that a long history is copied only once


class Assembler(Protocol):
    """Puts a stream's events together into the body that a plain request would have got."""

    ended: bool  # the stream has said that nothing more will come

    def feed(self, event: bytes) -> str | None:
        """Take in one event. Returns its answer text, `""` if it has none, `None` for a ping."""

    def body(self) -> dict[str, Any] | None:
        """The whole reply, or `None` if the stream stopped short of its end."""


class Format(Protocol):
    PATH: str
    HISTORY_FIELD: str
    OPTIONAL_FIELDS: tuple[str, ...]  # added unasked, so dropped if a server refuses them
    INLINE_SYSTEM: bool  # whether the system prompt is a message like any other
    UNIQUE_CALL_IDS: bool  # whether a call id may appear only once in a whole history

    def items(self, turn: list[Message], origin: str) -> list[Any]:
        """The wire's items for an assistant message and what follows it up to the next."""

    def request(
        self,
        params: dict[str, Any],
        system: str,
        tools: list[dict[str, Any]] | None,
        schema: dict[str, Any] | None,
        stream: bool,
    ) -> dict[str, Any]:
        """Every field of a request but the model and the history."""

    def parse(self, body: dict[str, Any], request: dict[str, Any]) -> Draft:
        """Read a reply's body."""

    def Stream(self) -> Assembler: ...


def format_of(api: str) -> Format:
    return cast(Format, import_module(f"{__name__}.{api}"))
