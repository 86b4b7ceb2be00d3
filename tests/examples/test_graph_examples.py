import json
from pathlib import Path

import pytest

from agl import Journal
from agl.cli import main
from agl.testing import Raw, ScriptedServer, tool_call
from tests.examples.aids import run_example
from tests.std_tools.samples import pdf


def texts(request):
    return [message["content"] for message in request.json["messages"]]


def test_the_article_is_planned_written_in_parallel_and_revised_once():
    reviews = [{"approved": True, "notes": ""}, {"approved": False, "notes": "Name the Moon."}]

    def model(request):
        task = texts(request)[1]
        if task.startswith("Review"):
            return f"```json\n{json.dumps(reviews.pop())}\n```"
        if task.startswith("Plan"):
            return "Moon" if "Name the Moon" in task else "Sea"
        return f"{task.split()[2]}: {task.split()[-1]}"

    with ScriptedServer(model) as server:
        done = run_example("article.py", server, "Tides")

    assert done.returncode == 0, done.stderr
    assert "# Tides\n\nopening: Moon\n\nevidence: Moon\n\noutlook: Moon\n" in done.stdout
    events = [json.loads(line) for line in Path("traces/run.jsonl").read_text().splitlines()]
    assert [e["label"] for e in events if e["kind"] == "route"] == ["revise", "approved"]
    assert sum(e["kind"] == "node_start" and e["wave"] == 2 for e in events) == 3


@pytest.mark.parametrize(("decision", "ledger"), [("approve", ["1042,89.00"]), ("deny", [])])
def test_a_refund_waits_between_two_processes(decision, ledger):
    replies = tool_call("find_order", number=1042), tool_call("refund", number=1042, usd=89)
    Path("refunds.csv").touch()

    with ScriptedServer(*replies, "Settled.") as server:
        paused = run_example("approval_wait.py", server)
        assert "agl runs approve refund-1042 call_2" in paused.stdout, paused.stderr
        assert Path("refunds.csv").read_text() == ""
        assert main(["runs", decision, "refund-1042"]) == 0
        resumed = run_example("approval_wait.py", server)

    assert (resumed.returncode, len(server.requests)) == (0, 3)
    assert "Settled." in resumed.stdout
    assert Path("refunds.csv").read_text().split() == ledger


def analyst(request):
    system, task, *later = texts(request)
    if system.startswith("You read"):
        name = task.splitlines()[0].removeprefix("File: ")
        return later[-1] if later else tool_call("read_file", path=name)
    return task.partition("\n\n")[2] if later else "Surges are rising."


def test_the_report_cites_each_readable_pdf_lists_the_rest_and_resumes():
    Path("papers/old").mkdir(parents=True)
    Path("papers/north {sea}.pdf").write_bytes(pdf("Intro", "Surge of 3 m"))
    Path("papers/old/BALTIC.PDF").write_bytes(pdf("Surge of 1 m"))
    Path("papers/locked.pdf").write_bytes(pdf("Hidden", password="secret"))
    Path("papers/notes.txt").write_text("Not a PDF")
    arguments = "papers", "How high?"

    with ScriptedServer(analyst) as server:
        stopped = run_example("pdf_report.py", server, *arguments, AGL_BUDGET_USD="0.000001")
        assert "The next run goes on from here" in stopped.stderr
        assert len(server.requests) > 0
        done = run_example("pdf_report.py", server, *arguments)

    assert "Wrote report.md from 2 of 3 files." in done.stdout, done.stderr
    report = Path("report.md").read_text()
    for part in ("[north {sea}.pdf]", "3 m", "[old/BALTIC.PDF]", "- locked.pdf: ", "password"):
        assert part in report
    assert len(server.requests) == 6  # two for each reader, and the writer's two drafts
    assert [run.status for run in Journal("runs.db").runs()] == ["pass"]


DOWN = Raw({"error": {"message": "The model is away"}}, status=400)


@pytest.mark.parametrize(
    ("outage", "flags", "files", "requests"),
    [("File: b.pdf", [], 2, 4), ("File: b.pdf", ["--partial"], 1, 2), ("Question", [], 2, 2)],
)
def test_an_outage_loses_no_file_and_nothing_paid_for(outage, flags, files, requests):
    Path("papers").mkdir()
    for name in ("a.pdf", "b.pdf"):
        Path("papers", name).write_bytes(pdf("Surge"))

    def flaky(request):
        return DOWN if texts(request)[1].startswith(outage) else analyst(request)

    with ScriptedServer(flaky) as server:
        stopped = run_example("pdf_report.py", server, "papers", "How high?")
    assert stopped.returncode == 1 and "The model is away" in stopped.stderr
    assert "delete" not in stopped.stderr and not Path("report.md").exists()

    with ScriptedServer(flaky if flags else analyst) as server:
        done = run_example("pdf_report.py", server, "papers", "How high?", *flags)
    assert f"Wrote report.md from {files} of 2 files." in done.stdout, done.stderr
    assert ("- b.pdf: its reader ended as error" in Path("report.md").read_text()) == bool(flags)
    answered = [request for request in server.requests if not flags or flaky(request) is not DOWN]
    assert len(answered) == requests


def test_a_folder_with_nothing_to_read_costs_nothing():
    Path("papers").mkdir()
    Path("papers/torn.pdf").write_bytes(pdf("Text")[:200])
    Path("papers/empty.pdf").touch()
    Path("papers/link.pdf").write_text("<html>Not found</html>")

    with ScriptedServer() as server:
        done = run_example("pdf_report.py", server, "papers", "How high?")

    assert done.returncode == 1 and "- torn.pdf: " in done.stderr
    assert done.stderr.count("It is empty, or is not a PDF.") == 2
    assert server.requests == [] and not Path("report.md").exists()
