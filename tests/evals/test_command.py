import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from agl._base.threads import in_thread
from agl.cli import main
from agl.evals import read_cases
from agl.testing import Raw, ScriptedServer

EXAMPLE = Path(__file__).parents[2] / "examples" / "eval"
ANSWERS = {case.task: case.expected for case in read_cases(EXAMPLE / "cases.csv")}
COMMAND = ["eval", str(EXAMPLE / "cases.csv"), "--agent", str(EXAMPLE / "agent.py")]
BOTH = ["--model", "big", "--model", "small", "--price", "big=10,10", "--price", "small=1,1"]


def knows_all_but_small_has_no_geography(request):
    task = request.json["messages"][-1]["content"]
    return (
        "\x1b[2JSydney" if request.json["model"] == "small" and "capital" in task else ANSWERS[task]
    )


@pytest.fixture
def serve(monkeypatch):
    servers = []

    def start(model=knows_all_but_small_has_no_geography):
        servers.append(ScriptedServer(model).__enter__())
        monkeypatch.setenv("AGL_BASE_URL", servers[-1].url)
        return servers[-1]

    monkeypatch.setattr(sys, "path", list(sys.path))
    yield start
    for server in servers:
        server.__exit__()


def test_the_example_gives_a_table_a_page_and_a_sheet(serve, capsys):
    server = serve()
    assert main([*COMMAND, *BOTH, "--html", "out/report.html", "--csv", "trials.csv"]) == 0

    out = capsys.readouterr().out
    assert out.splitlines()[2].split()[:4] == ["small", "7/8", "88%", "53–98%"]
    assert 'case capital: Expected "Canberra"' in out and "\x1b" not in out
    assert server.requests[0].json["tools"][0]["function"]["name"] == "calc"
    assert "<svg" in Path("out/report.html").read_text()
    assert len(Path("trials.csv").read_text().splitlines()) == 17


@pytest.mark.parametrize(("floor", "code"), [("0.875", 0), ("87%", 0), ("0.9", 1)])
def test_min_pass_gates(serve, capsys, floor, code):
    serve()
    assert main([*COMMAND, *BOTH, "--min-pass", floor, "--json"]) == code
    out, err = capsys.readouterr()
    assert [score["passed"] for score in json.loads(out)["scores"]] == [8, 7]
    assert ("small passed 7 of 8" in err) == bool(code)


def test_an_unfinished_or_broken_comparison_is_no_success(serve, capsys):
    serve()
    assert main([*COMMAND, *BOTH, "--max-usd", "0.003"]) == 1
    assert "Stopped after" in capsys.readouterr().err
    serve(lambda _: Raw({"error": {"message": "bad key"}}, 401))
    assert main([*COMMAND, *BOTH]) == 1
    assert "Every trial of big ended in an error" in capsys.readouterr().err


def test_an_agent_file_may_bring_models_and_a_grader_and_may_print(serve, capsys):
    Path("mine.py").write_text(
        "from agl import Loop\nfrom agl.testing import ScriptedLLM\nprint('loading')\n"
        "loop = Loop(ScriptedLLM())\nMODELS = {'terse': ScriptedLLM(lambda _: 'ok')}\n"
        "GRADE = lambda answer, case: case.id == 'root'\n"
    )
    assert main([*COMMAND[:3], "mine.py:loop", "--json"]) == 0
    (score,) = json.loads(capsys.readouterr().out)["scores"]
    assert (score["model"], score["passed"]) == ("terse", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--min-pass", "90"], "such as 0.9 or 90%"),
        (["--price", "big"], "NAME=IN,OUT"),
        (["--price", "bgi=1,1"], "names 'bgi'"),
        (["--csv", "cases.csv"], "used for something else"),
        (["--html", "cases.csv/page.html"], "Cannot write"),
        (["--agent", "missing.py"], "no Python file missing.py"),
        (["--agent", "broken.py"], "broken.py, line 2: ZeroDivisionError"),
        (["--agent", "empty.py"], "defines no 'agent'"),
        (["--agent", "empty.py:number"], "not int"),
    ],
)
def test_a_mistake_is_one_line_and_costs_nothing(serve, capsys, arguments, message):
    server = serve()
    for name, text in {
        "cases.csv": "task,expected\na,b",
        "broken.py": "\n1/0",
        "empty.py": "number = 3",
    }.items():
        Path(name).write_text(text)
    assert main(["eval", "cases.csv", "--model", "big", *arguments]) == 2
    assert message in capsys.readouterr().err and server.requests == []


def test_after_kill_9_the_same_command_buys_only_what_is_missing(serve, capsys):
    reached, killed = threading.Event(), threading.Event()

    async def stalls_at_the_sixth(request):
        if len(server.requests) == 6:
            reached.set()
            await in_thread(killed.wait)
        return knows_all_but_small_has_no_geography(request)

    server = serve(stalls_at_the_sixth)
    arguments = [*COMMAND, *BOTH, "--journal", "runs.db", "--concurrency", "1"]
    with subprocess.Popen([sys.executable, "-m", "agl", *arguments]) as process:
        try:
            assert reached.wait(60)
        finally:
            process.kill()
    killed.set()

    assert main(arguments) == 0
    assert (
        len(server.requests) == 17 and "16 trials (5 from the journal)" in capsys.readouterr().out
    )
