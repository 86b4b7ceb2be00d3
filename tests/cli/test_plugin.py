import json
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from agl import sdk
from agl.cli import main
from agl.testing import HostHarness


@pytest.fixture
def agl(capsys):
    def run(*arguments, code=0):
        assert main(["plugin", *arguments]) == code
        return "".join(capsys.readouterr())

    return run


def statuses(agl):
    return {row["id"]: row["status"] for row in json.loads(agl("list", "--json"))}


async def test_a_new_plugin_loads_and_passes_its_own_test(agl):
    test = shlex.split(agl("new", "my-greeter").splitlines()[-1])

    async with HostHarness(home=".agl") as h:
        assert await h.host.call_tool("greet", {"name": "Bo"}) == "Hello, Bo!"
    ran = subprocess.run([sys.executable, "-m", *test], capture_output=True)
    assert ran.returncode == 0, ran.stdout
    assert "File exists" in agl("new", "my-greeter", code=2)
    assert "such as my-queue" in agl("new", "queue", code=2)


def test_switching_on_and_off(agl):
    agl("new", "a.b")

    agl("disable", "a.b")
    assert statuses(agl)["a.b"] == "disabled" and "a.b" in agl()
    agl("enable", "a.b")

    assert statuses(agl)["a.b"] == "enabled"
    assert "Did you mean 'a.b'" in agl("enable", "a.bb", code=2)


def in_git():
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*who, "commit", "-m", "First"]):
        subprocess.run(["git", *step], cwd="src/hello", check=True, capture_output=True)
    return Path("src/hello").resolve().as_uri()


@pytest.mark.parametrize("kind", ["folder", "zip", "gztar", "git"])
def test_installing(agl, kind):
    agl("new", "hello", "--into", "src")
    packers = {"folder": lambda: "src/hello", "git": in_git}
    source = packers.get(kind, lambda: shutil.make_archive("hello", kind, "src"))()

    assert "Installed hello 0.1.0" in agl("install", source)
    assert "--force" in agl("install", source, code=2)
    agl("install", source, "--force")

    installed = sorted(path.name for path in Path(".agl/plugins").rglob("*"))
    assert installed == ["__init__.py", "hello", "plugin.toml", "test_plugin.py"]


def test_what_is_no_plugin_installs_nothing(agl):
    agl("new", "hello", "--into", "src")
    with tarfile.open("escaping.tar", "w") as archive:
        archive.add("src/hello", "../../hello")
    Path("src/hello/plugin.toml").write_text('id = "../hello"')
    Path("notes.txt").write_text("x")
    Path("empty").mkdir()

    for source in ("escaping.tar", "src/hello", "notes.txt", "empty", "missing", "."):
        assert agl("install", source, code=2).count("\n") == 1

    assert list(Path(".agl/plugins").iterdir()) == []


async def test_uninstalling_sweeps_jobs_and_keeps_data_unless_purged(agl):
    agl("new", "hello")
    async with HostHarness(home=".agl") as h:
        sdk.schedule_recurring("tick", "0 9 * * *", plugin_id="hello", job_id="t")
        data = sdk.plugin_store(plugin_id="hello")

        agl("uninstall", "hello")
        await h.host.reload()

        assert (await h.host.jobs.page()).items == [] and data.exists()
    agl("new", "hello")
    agl("uninstall", "hello", "--purge")
    assert not data.exists() and "hello" not in statuses(agl)
    assert "Disable it" in agl("uninstall", "artifact", code=2)
