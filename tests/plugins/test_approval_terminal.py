"""The prompt as a person meets it, on a real pseudo-terminal."""

import os
import pty
import select
import signal
import subprocess
import sys

import pytest

PROGRAM = """
import signal

from agl import Approval, Loop, tool
from agl.testing import ScriptedLLM, tool_call

@tool(guarded=True)
def send(text: str, copies: int = 1):
    return f"sent {len(text)}"

def run(*calls):
    result = Loop(ScriptedLLM(list(calls), "done"), send, plugins=Approval()).run("Go.")
    print(sorted(m["content"] for m in result.run.messages if m["role"] == "tool"), "finished")

def interrupt_once(*_):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt

signal.signal(signal.SIGINT, interrupt_once)
hostile = "a\\x1b[2K\\rb\\u200b\\u202e\\nAllow send? \\n" + "x" * 5000 + "!"
run(tool_call("send", text=hostile, copies=2))
run(*[tool_call("send", text="abc")] * 4)
try:
    run(tool_call("send", text="interrupted"))
except KeyboardInterrupt:
    print("stopped")
run(tool_call("send", text="last"))
"""
QUESTION = "[y/N, or a reason to deny] "


class Terminal:
    def __init__(self):
        self.fd, far_end = pty.openpty()
        self.type("y\n")  # typed ahead, so it must answer nothing
        self.child = subprocess.Popen(
            [sys.executable, "-c", PROGRAM],
            stdin=far_end,
            stdout=far_end,
            stderr=far_end,
        )
        os.close(far_end)
        self.unread = b""

    def until(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.fd], [], [], 30)[0], self.unread
            self.unread += os.read(self.fd, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def type(self, text):
        os.write(self.fd, text.encode())


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    terminal.child.kill()
    terminal.child.wait()
    os.close(terminal.fd)


def test_a_session_at_the_terminal(terminal):
    shown = terminal.until(QUESTION)
    assert r"    | a\x1b[2K\rb\u200b\u202e" in shown
    assert "    | Allow send?" in shown
    assert "x" * 5000 + "!" in shown
    assert "copies: 2" in shown
    terminal.type("\n")
    assert "error: denied: it was not approved" in terminal.until("finished")

    for answer in ("y\n", " YES\n", "try tomorrow\n", "\x04"):
        terminal.until(QUESTION)
        assert not terminal.unread  # the other calls wait their turn
        terminal.type(answer)
    outcomes = terminal.until("finished")
    assert outcomes.count("sent 3") == 2
    assert "denied: the user said: try tomorrow" in outcomes
    assert "denied: it was not approved" in outcomes

    terminal.until(QUESTION)
    # Python misses a signal that comes just before its event loop goes to sleep.
    while not select.select([terminal.fd], [], [], 0.05)[0]:
        terminal.child.send_signal(signal.SIGINT)
    terminal.until("stopped")
    assert "text: last" in terminal.until(QUESTION)  # the abandoned question has let go
    terminal.type("y\n")
    assert "sent 4" in terminal.until("finished")
    assert terminal.child.wait(60) == 0
