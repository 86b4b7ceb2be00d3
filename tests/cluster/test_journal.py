"""A plain loop's journal in PostgreSQL. It also runs the tests of tests/journal that fit any."""

import asyncio
import inspect
import subprocess
import sys

import psycopg
import pytest

from agl import Journal, Loop
from agl.errors import JournalError
from agl.testing import ScriptedLLM, tool_call
from tests.cluster.aids import wait_until
from tests.journal import test_approvals, test_graphs, test_resume
from tests.services import uses_services


def _is_for_any_journal(test):
    return "journal" in inspect.signature(test).parameters and "runs.db" not in inspect.getsource(
        test
    )


pytestmark = uses_services
globals().update(
    (name, test)
    for module in (test_approvals, test_graphs, test_resume)
    for name, test in vars(module).items()
    if name.startswith("test_") and _is_for_any_journal(test)
)

RUNNER = '''
import sys, time
from agl import Loop
from agl.testing import ScriptedLLM, tool_call

def pay() -> str:
    """Pay."""
    print(flush=True)
    time.sleep(60)

Loop(ScriptedLLM(tool_call("pay")), [pay], journal=sys.argv[1]).run("Pay.", run_id="bill")
'''


@pytest.fixture
def journal(database_url):
    with Journal(database_url) as opened:
        yield opened


def run_sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def test_a_live_runner_keeps_its_run_and_a_dead_one_loses_it(database_url):
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(1)

    loop = Loop(ScriptedLLM(lambda sent: sent[-1]["content"]), [pay], journal=database_url)
    command = [sys.executable, "-c", RUNNER, database_url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as runner:
        try:
            runner.stdout.readline()
            assert "already running" in loop.run("Pay.", run_id="bill").answer
        finally:
            runner.kill()
    wait_until(lambda: loop.run("Pay.", run_id="bill").passed)

    assert "outcome of this call is unknown" in loop.run("Pay.", run_id="bill").answer
    assert paid == []


async def test_a_runner_that_was_cut_off_and_replaced_begins_no_tool(database_url):
    asked, answer, paid = asyncio.Event(), asyncio.Event(), []

    def pay() -> str:
        """Pay."""
        paid.append(1)

    async def slowly(_):
        asked.set()
        await answer.wait()
        return tool_call("pay")

    first = Loop(ScriptedLLM(slowly), [pay], journal=database_url)
    running = asyncio.create_task(first.arun("Pay.", run_id="bill"))
    await asked.wait()
    others = "datname = current_database() AND pid != pg_backend_pid()"
    run_sql(
        database_url, f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE {others}"
    )
    second = Loop(ScriptedLLM(tool_call("pay"), "Paid."), [pay], journal=database_url)
    assert (await second.arun("Pay.", run_id="bill")).answer == "Paid."
    answer.set()

    assert "was taken over" in str((await running).error)
    assert paid == [1]
    with Journal(database_url) as journal:
        assert [run.status for run in journal.runs()] == ["pass"]


async def test_a_tools_result_outwaits_a_restart(database_url, postgres):
    restarts = []

    async def work() -> str:
        """Work."""
        await asyncio.to_thread(postgres.stop)
        restarts.append(asyncio.create_task(asyncio.to_thread(postgres.start)))
        return "worked"

    llm = ScriptedLLM(tool_call("work"), lambda sent: sent[-1]["content"])
    result = await Loop(llm, [work], journal=database_url).arun("Work.")
    await restarts[0]

    assert (result.passed, result.answer) == (True, "worked")


def test_a_newer_journal_is_refused(database_url):
    Journal(database_url).close()
    run_sql(database_url, "UPDATE agl_journal SET version = 2")

    with pytest.raises(JournalError, match=r"version 2.*Upgrade agl"):
        Journal(database_url)
