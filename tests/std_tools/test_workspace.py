import contextlib
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from agl import Loop
from agl.errors import ToolError
from agl.std_tools import (
    edit_file,
    list_files,
    read_file,
    search_files,
    use_workspace,
    write_file,
)
from agl.testing import ScriptedLLM, tool_call


def assert_refused(path, cause):
    for attempt in (
        lambda: read_file(path),
        lambda: write_file(path, "x"),
        lambda: edit_file(path, "hidden", "x"),
        lambda: list_files(path),
        lambda: search_files("hidden", path),
    ):
        with pytest.raises(ToolError, match=cause):
            attempt()


def assert_nothing_shows():
    assert list_files(glob="*") == "No files."
    assert search_files("hidden") == "No matches."


def test_the_context_beats_the_setting_which_beats_the_working_directory(monkeypatch):
    for folder in (".", "set", "chosen"):
        write_file(f"{folder}/who", folder)
    monkeypatch.setenv("AGL_WORKSPACE", "set")
    with use_workspace("chosen"):
        assert "chosen" in read_file("who")
    assert "set" in read_file("who")
    monkeypatch.setenv("AGL_WORKSPACE", "typo")
    with pytest.raises(ToolError, match="typo is not a folder"):
        write_file("a", "x")


def test_no_path_leads_out(tmp_path):
    write_file("work-old/file", "hidden")
    Path("work").mkdir()
    Path("work/file").symlink_to("../work-old/file")
    Path("work/folder").symlink_to("../work-old")
    Path("work/dangling").symlink_to("../work-old/new")
    Path("work/loop").symlink_to("loop")
    with use_workspace("work"):
        for path in ("..", "../work-old/file", f"{tmp_path}/work-old/file", "file", "dangling"):
            assert_refused(path, "outside the workspace")
        assert_refused("folder/new/deeper", "outside the workspace")
        assert_refused("loop/../folder/file", "loop|outside")
        assert_nothing_shows()
    assert [(p.name, p.read_text()) for p in Path("work-old").iterdir()] == [("file", "hidden")]


def test_a_workspace_may_itself_be_a_link(tmp_path):
    write_file("real/a", "seen")
    Path("link").symlink_to("real")
    with use_workspace("link"):
        assert "seen" in read_file(f"{tmp_path}/link/a")


@pytest.mark.parametrize("name", [".env", ".ENV", ".env.local", "prod.env", ".envrc", ".env~"])
def test_env_files_are_refused_under_any_name(name):
    assert_refused(name, "keys")
    Path(name).write_text("A=hidden")
    Path("notes").symlink_to(name)
    assert_refused(name, "keys")
    assert_refused("notes", "keys")
    assert_nothing_shows()


def test_the_file_behind_dot_env_is_refused_too():
    Path(".env").symlink_to("settings")
    assert_refused("settings", "keys")
    Path("settings").write_text("A=hidden")
    Path("twin").hardlink_to("settings")
    assert_refused("settings", "keys")
    assert_refused("twin", "keys")
    assert_nothing_shows()


@pytest.mark.parametrize("name", [".env.example", ".ENV.Example", "env.py", "poetry-lock"])
def test_lookalikes_are_ordinary_files(name):
    write_file(name, "seen")
    assert search_files("seen") == f"{name}:1: seen"


@contextlib.contextmanager
def database(name, application_id=0x61676C6A, mode="wal"):
    with contextlib.closing(sqlite3.connect(name, isolation_level=None)) as db:
        db.execute(f"PRAGMA journal_mode={mode}")
        db.execute(f"PRAGMA application_id={application_id}")
        db.execute("CREATE TABLE hidden (a)")
        yield db


def test_a_journal_is_known_by_its_content_whether_open_closed_or_torn():
    with database("notes.txt"):
        Path("notes.txt-lock").touch()
        for suffix in ("", "-wal", "-shm", "-lock"):
            assert_refused(f"notes.txt{suffix}", "journal")
        assert_nothing_shows()
    assert_refused("notes.txt-wal", "journal")
    Path("torn").write_bytes(Path("notes.txt").read_bytes()[:700])
    assert_refused("torn", "journal")
    assert_nothing_shows()


@pytest.mark.parametrize("application_id", [0x61676C6A, 7])
def test_looking_at_a_database_does_not_drop_this_process_s_locks(application_id):
    other = "import sqlite3; sqlite3.connect('a.db', timeout=0).execute('BEGIN IMMEDIATE')"
    with database("a.db", application_id, mode="delete") as db:
        db.execute("BEGIN IMMEDIATE")
        search_files("hidden")
        with pytest.raises(ToolError, match=r"journal|SQLite"):
            read_file("a.db")
        assert ("a.db" in list_files()) == (application_id == 7)
        writer = subprocess.run([sys.executable, "-c", other], capture_output=True, text=True)
    assert "database is locked" in writer.stderr


def test_a_database_with_no_page_yet_keeps_its_lock():
    other = "import sqlite3; sqlite3.connect('a.db', timeout=0).execute('BEGIN IMMEDIATE')"
    with contextlib.closing(sqlite3.connect("a.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert search_files("hidden").startswith("No matches.")
        writer = subprocess.run([sys.executable, "-c", other], capture_output=True, text=True)
    assert "database is locked" in writer.stderr


def test_a_journal_in_mid_checkpoint_is_known_without_being_opened(monkeypatch):
    with database("runs.db"):
        pass
    os.truncate("runs.db", 4096)  # its first page promises a second
    monkeypatch.setattr(Path, "open", None)
    assert_refused("runs.db", "journal")


@pytest.mark.parametrize("name", ["runs.db", "my-journal"])
def test_a_run_keeps_its_claim_while_it_looks_at_its_own_journal(name):
    rival = (
        "from agl import Loop; from agl.testing import ScriptedLLM;"
        f"print(Loop(ScriptedLLM('stolen'), journal={name!r}).run('Go.', run_id='r').status)"
    )

    def snoop():
        Path("twin").hardlink_to(f"{name}-lock")
        for suffix in ("", "-wal", "-shm", "-lock"):
            assert_refused(name + suffix, "journal")
        assert search_files("hidden") == "No matches."
        return subprocess.run([sys.executable, "-c", rival], capture_output=True, text=True).stdout

    llm = ScriptedLLM(tool_call("snoop"), lambda messages: messages[-1]["content"])

    assert Loop(llm, snoop, journal=name).run("Go.", run_id="r").answer == "error\n"


def test_gits_own_files_can_be_read_but_not_written():
    Path(".git").mkdir()
    Path(".git/config").write_text("seen")
    Path("shortcut").symlink_to(".git")
    for path in (".git/hooks/pre-commit", "shortcut/config", "sub/.GIT"):
        with pytest.raises(ToolError, match="Git's own"):
            write_file(path, "x")
    with pytest.raises(ToolError, match="Git's own"):
        edit_file(".git/config", "seen", "x")
    assert "seen" in read_file(".git/config")
    assert write_file(".gitignore", "x").startswith("Wrote")


def test_a_home_is_closed_but_a_workspace_below_it_is_open():
    write_file("home/agl.toml", "hidden")
    write_file("home/workspace/a", "hidden")
    Path("home/.agl-home").touch()
    Path("shortcut").symlink_to("home/agl.toml")
    for path in ("home", "home/agl.toml", "home/plugins/new.py", "home/workspace/a", "shortcut"):
        assert_refused(path, "home")
    assert_refused(".agl-home", "home")
    assert_nothing_shows()
    with use_workspace("home"):
        assert_refused("agl.toml", "home")
    with use_workspace("home/workspace"):
        assert search_files("hidden") == "a:1: hidden"
