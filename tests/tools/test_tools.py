from __future__ import annotations

import asyncio
import enum
import functools
import sys
import threading
from dataclasses import dataclass
from typing import Annotated, Literal, NotRequired, TypedDict

import jsonschema
import pydantic
import pytest

from agl import ConfigError, InjectedState, Loop, Toolbox, ToolError, tool
from agl.testing import ScriptedLLM, tool_call
from agl.tools import on_cancel


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Tag:
    title: str
    colour: Colour


class Author(pydantic.BaseModel):
    name: str
    tags: list[Tag] = []


class Named(TypedDict, total=False):
    name: str


class Branch(Named):
    """A part of a tree."""

    size: int
    twigs: NotRequired[list[Branch]]


def results(tools, *calls, **options):
    llm = ScriptedLLM(list(calls), "done")
    assert Loop(llm, tools).run("Go.", **options).passed
    return [message["content"] for message in llm.requests[1][-len(calls) :]]


def spec(fn):
    return Toolbox(fn).specs[0]["function"]


def test_the_schema_comes_from_the_signature_and_the_docstring():
    def find(mode: Literal["a", "b"], n: int | None = None):
        """Find things.

        Args:
            mode: How to look.
        """

    assert spec(find) == {
        "name": "find",
        "description": "Find things.",
        "parameters": {
            "type": "object",
            "properties": {
                "mode": {"type": "string", "enum": ["a", "b"], "description": "How to look."},
                "n": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
            },
            "required": ["mode"],
            "additionalProperties": False,
        },
    }


def test_nested_types_resolve_and_arrive_as_themselves():
    got = []

    def note(title: str, tags: list[Tag], author: Author):
        got.append((title, tags, author))

    tag = {"title": "x", "colour": "red"}
    arguments = {"title": "t", "tags": [tag], "author": {"name": "me", "tags": [tag]}}
    jsonschema.validate(arguments, spec(note)["parameters"])

    assert results([note], tool_call("note", **arguments)) == ["ok"]
    assert got == [("t", [Tag("x", Colour.RED)], Author(name="me", tags=[Tag("x", Colour.RED)]))]
    assert "title" in spec(note)["parameters"]["$defs"]["Tag"]["properties"]


def test_a_type_defined_inside_a_function_resolves():
    @dataclass
    class Point:
        x: int

    def plot(point: Point):
        return point.x

    assert results([plot], tool_call("plot", point={"x": 3})) == ["3"]


def test_methods_partials_and_async_functions_are_tools():
    class Counter:
        base = 10

        def add(self, n: int):
            return self.base + n

        @tool(name="less")
        async def subtract(self, n: int):
            return self.base - n

    def scale(by: int, n: int):
        return by * n

    tools = [Counter().add, Counter().subtract, functools.partial(scale, 3)]
    calls = [tool_call(name, n=2) for name in ("add", "less", "scale")]

    assert results(tools, *calls) == ["12", "8", "6"]


def test_injected_state_is_hidden_and_cannot_be_forged():
    def whoami(state: Annotated[dict, InjectedState]):
        return state["user"]

    calls = tool_call("whoami"), tool_call("whoami", state={"user": "root"})
    honest, forged = results([whoami], *calls, state={"user": "me"})

    assert (spec(whoami)["parameters"]["properties"], honest) == ({}, "me")
    assert forged.startswith("error: invalid arguments")


def divide(a: int, b: int = 1):
    if a < 0:
        raise ToolError("a must be positive")
    return sys.exit(3) if a == 3 else a // b


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (tool_call("divide", a="8", b=None), "8"),
        (tool_call("divid", a=1), "error: unknown tool 'divid'. Did you mean 'divide'?"),
        (tool_call("divide"), "error: invalid arguments for divide: a: Field required"),
        (tool_call("divide", a="x"), "error: invalid arguments for divide: a: Input should be"),
        (tool_call("divide", a=1, c=2), "error: invalid arguments for divide: c: Extra"),
        (tool_call("divide", a=1, b=0), "error: ZeroDivisionError"),
        (tool_call("divide", a=-1), "error: a must be positive"),
        (tool_call("divide", a=3), "error: SystemExit"),
    ],
)
def test_what_goes_wrong_goes_back_to_the_model(call, told):
    assert results([divide], call)[0].startswith(told)


def test_a_tool_that_times_out_is_told_to_stop():
    stopped = threading.Event()

    @tool(timeout=0.05)
    def stuck():
        with on_cancel(stopped.set):
            stopped.wait(30)

    assert results([stuck], tool_call("stuck"))[0].startswith("error: stuck timed out after 0.05 s")
    assert stopped.wait(20)


def test_results_keep_call_order_and_a_serial_tool_runs_alone():
    log = []

    async def read(n: int):
        await asyncio.sleep(0.03 / n)
        log.append(n)
        return n

    write = tool(read, name="write", parallel=False)
    calls = [tool_call(name, n=n) for n, name in enumerate(["read", "read", "write", "read"], 1)]

    assert results([read, write], *calls) == ["1", "2", "3", "4"]
    assert log[2:] == [3, 4]


def test_an_oversized_result_is_cut_visibly():
    def dump():
        return "x" * 1100

    [text] = results(Toolbox(dump, max_result_chars=100), tool_call("dump"))

    assert text == "x" * 100 + "\n... [cut: 1,000 more characters]"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"a": [1]}, '{"a":[1]}'),
        (Author(name="x"), '{"name":"x","tags":[]}'),
        (b"hi", "hi"),
        (1.5, "1.5"),
    ],
)
def test_a_result_becomes_text(value, text):
    assert results([tool(lambda: value, name="f")], tool_call("f")) == [text]


def unknown_type(x: Missing): ...  # noqa: F821
def not_json(x: threading.Thread): ...
def by_position(*words: str): ...


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([unknown_type], "type of 'x' cannot be resolved"),
        ([not_json], "JSON cannot express"),
        ([by_position], "Take a list instead"),
        ([divide, tool(lambda: 1, name="divide")], "Two tools are named 'divide'"),
        (["divide"], "A tool is a function"),
    ],
)
def test_a_tool_that_cannot_work_is_refused_at_once(tools, words):
    with pytest.raises(ConfigError, match=words):
        Toolbox(*tools)


def test_state_that_is_optional_is_still_hidden_from_the_model():
    def boat(state: Annotated[dict, InjectedState] | None = None):
        return state["boat"]

    llm = ScriptedLLM(tool_call("boat"), lambda messages: messages[-1]["content"])

    assert Loop(llm, [boat]).run("Go.", state={"boat": "Tern"}).answer == "Tern"
    assert llm.tools[0]["function"]["parameters"]["properties"] == {}


@pytest.mark.parametrize(
    "lazy", [lambda: (port for port in ["Brest"]), lambda: {"Brest": 1}.keys()]
)
def test_a_lazy_result_is_read_out(lazy):
    llm = ScriptedLLM(tool_call("ports"), lambda messages: messages[-1]["content"])

    assert Loop(llm, [tool(lazy, name="ports")]).run("Go.").answer == '["Brest"]'


def test_an_async_generator_is_refused():
    async def ports():
        yield "Brest"

    with pytest.raises(ConfigError, match="Return a list"):
        Toolbox(ports)


def test_typed_dicts_are_parameters_on_every_python():
    def prune(tree: Branch, spare: Annotated[dict[str, Branch | None], "kept"] | None = None):
        return [tree, spare]

    tree = {"size": "2", "twigs": [{"size": 1, "name": "tip"}]}
    good, bad = results(
        prune,
        tool_call("prune", tree=tree, spare={"a": {"size": "3"}}),
        tool_call("prune", tree={"size": 1, "twigs": [{}]}),
    )

    assert good == '[{"size":2,"twigs":[{"name":"tip","size":1}]},{"a":{"size":3}}]'
    assert "tree.twigs.0.size: Field required" in bad
    ((name, branch),) = spec(prune)["parameters"]["$defs"].items()
    assert (name, branch["required"], branch["description"]) == ("Branch", ["size"], Branch.__doc__)
