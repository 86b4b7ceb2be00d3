from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import pairwise
from types import SimpleNamespace
from typing import Annotated, Any, TypedDict

from langchain.agents import AgentState
from langchain_core.messages import AnyMessage, convert_to_messages
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from benchmarks.contestants import with_langchain
from benchmarks.script import MAX_STEPS, Tool, add_one, add_one_async


class Count(TypedDict):
    count: int


def extend(messages: list[AnyMessage], writes: Sequence[list[Any]]) -> list[AnyMessage]:
    return [*messages, *(message for write in writes for message in convert_to_messages(write))]


class DeltaState(AgentState):
    """Stores what each step added, where the default stores every message at every step."""

    messages: Annotated[list[AnyMessage], DeltaChannel(extend)]


@asynccontextmanager
async def agent(
    url: str, tool: Tool, *, database: str, tuned: bool = False
) -> AsyncIterator[SimpleNamespace]:
    schema = DeltaState if tuned else None
    async with (
        AsyncSqliteSaver.from_conn_string(database) as saver,
        with_langchain.agent(url, tool, checkpointer=saver, state_schema=schema) as built,
    ):
        yield built


@asynccontextmanager
async def chain(nodes: int, *, sync: bool, database: str | None) -> AsyncIterator[SimpleNamespace]:
    builder, names = StateGraph(Count), [f"node{i}" for i in range(nodes)]
    for name in names:
        builder.add_node(name, add_one if sync else add_one_async)
    for source, target in pairwise([START, *names, END]):
        builder.add_edge(source, target)

    def config(run_id: str) -> dict[str, Any]:
        return {"recursion_limit": MAX_STEPS, "configurable": {"thread_id": run_id}}

    def run(run_id: str) -> int:
        return graph.invoke({"count": 0}, config(run_id))["count"]

    async def arun(run_id: str) -> int:
        return (await graph.ainvoke({"count": 0}, config(run_id)))["count"]

    async with AsyncExitStack() as stack:
        saver = None
        if database and sync:
            saver = stack.enter_context(SqliteSaver.from_conn_string(database))
        elif database:
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(database))
        graph = builder.compile(checkpointer=saver)
        yield SimpleNamespace(run=run, arun=arun)
