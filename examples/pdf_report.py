"""A report on a folder of PDFs: a reader for each file, then a writer who must cite them all.

    python examples/pdf_report.py papers/ "What do these say about storm surges?"

It writes report.md. Stop it at any point and give the same command again: the files that were
read are not paid for twice.
"""

import hashlib
import sys
from pathlib import Path

from agl import LLM, START, Budget, Console, Graph, Loop, ToolError, Trace, check
from agl.std_tools import read_file, use_workspace

llm = LLM()


def open_each(name, state):
    """A scan or a locked file is listed in the report, and costs no model call."""
    try:
        read_file(name, end=1)
    except ToolError as error:
        return str(error)
    return None


def sort_out(state):
    checked = list(zip(state["files"], state["problems"], strict=True))
    return {
        "readable": [name for name, problem in checked if not problem],
        "skipped": [f"{name}: {problem}" for name, problem in checked if problem],
    }


def gather(state):
    cited, notes, skipped = [], [], state["skipped"]
    for name, note, run in zip(state["readable"], state["notes"], state["notes_run"], strict=True):
        if run["status"] == "pass":
            cited.append(name)
            notes.append(f"[{name}]\n{note}")
        else:
            skipped.append(f"{name}: its reader ended as {run['status']}. {note}")
    return {"cited": cited, "digest": "\n\n".join(notes), "skipped": skipped}


def cites_every_file(answer, run):
    missing = [f"[{name}]" for name in run.state["cited"] if f"[{name}]" not in answer]
    return not missing or f"Cite these too: {', '.join(missing)}"


reader = Loop(
    llm,
    [read_file],
    name="reader",
    system="You read one PDF to its end, and note what bears on the question, with page numbers.",
)
writer = Loop(
    llm,
    name="writer",
    system="You write a short Markdown report from notes alone. Cite each file as [its name].",
    evaluate=check(cites_every_file),
)

graph = Graph("report", plugins=[Trace(), Console(), Budget()], journal="runs.db")
graph.map("open", open_each, over="files", out="problems", limit=4)
graph.node("sort out", sort_out)
read = reader.as_node("File: {item}\nQuestion: {question}", out="notes")
graph.map("read", read, over="readable", out="notes", limit=4, retries=2)
graph.node("gather", gather)
graph.node("write", writer.as_node("Question: {question}\n\n{digest}", out="report"), retries=2)
graph.edge(START, "open").edge("open", "sort out").edge("sort out", "read").edge("read", "gather")
graph.route("gather", lambda state: ["write"] if state["cited"] else [], ["write"])


def main(folder: Path, question: str) -> str | None:
    found = sorted(p for p in folder.rglob("*") if p.suffix.lower() == ".pdf" and p.is_file())
    if not found:
        return f"There is no PDF in {folder}."
    # The same question about the same files is the same run.
    stamps = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in found]
    run_id = f"report-{hashlib.sha256(repr((question, stamps)).encode()).hexdigest()[:8]}"
    files = [path.relative_to(folder).as_posix() for path in found]
    with use_workspace(folder):
        result = graph.run({"question": question, "files": files}, run_id=run_id)
    if result.error:
        return f"Stopped: {result.error} The next run goes on from here."
    state = result.state
    skipped = "".join(f"- {line}\n" for line in state["skipped"])
    if state.get("report_run", {}).get("status") != "pass":
        why = state.get("report") or f"No file could be read.\n{skipped}"
        return f"There is no report. {why}\nTo start afresh: agl runs delete {run_id}"
    appendix = f"\n## Not read\n\n{skipped}" if skipped else ""
    Path("report.md").write_text(f"{state['report']}\n{appendix}", encoding="utf-8")
    print(f"Wrote report.md from {len(state['cited'])} of {len(files)} files.")
    return None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]) if len(sys.argv) == 3 else __doc__)
