"""A backup of format 1, with the bundled plugins' own files in it. Never write that file again."""

from pathlib import Path

from agl.cli import main
from agl.testing import HostHarness
from tests.bundled.aids import obeying, until, use

SAVED = Path(__file__).parent / "saved/backup-1.zip"


async def test_it_restores_with_its_artifact_and_its_waiting_workflow():
    asked = []

    def model(messages):
        asked.append(messages[-1]["content"])
        return "sent" if asked[-1].startswith("Send") else obeying(messages)

    assert main(["restore", str(SAVED), "--home", "home"]) == 0

    async with HostHarness(model, home="home") as harness:
        assert "# Tides" in await use(harness, "get_artifact", artifact_id="art-23f3c4381c")
        await harness.host.invoke("/workflow approve wf-40ae05341820", "desk")
        await until(lambda: "Send the draft" in asked)

    assert "Draft it." not in asked
