"""The journal as its user sees it: runs to list, calls to decide."""

import os
import time
from typing import Any, Self

from agl._base import jsonio
from agl.errors import JournalError
from agl.journal.backend import Backend, RunInfo
from agl.journal.tape import Reel, Tape
from agl.run import ToolCall


class Journal:
    """Makes the runs of a loop or a graph survive a crash, and wait for approvals.

    Args:
        path: A SQLite file, created if need be; `":memory:"`; or another `Backend`.
        fsync: Flush each record to the disk. Without it a journal survives the death of any
            process, but a power cut can lose its latest records.
    """

    def __init__(self, path: str | os.PathLike[str] | Backend, *, fsync: bool = False) -> None:
        if isinstance(path, str | os.PathLike):
            from agl.journal.sqlite import SqliteBackend

            path = SqliteBackend(path, fsync=fsync)
        self._backend: Backend = path

    def runs(self, *, status: str | None = None, limit: int | None = None) -> list[RunInfo]:
        """Runs, the most recently updated first."""
        return self._backend.runs(status=status, limit=limit)

    def records(self, run_id: str) -> dict[str, Any]:
        """All that is recorded of a run and its children, by key, oldest first."""
        return {key: jsonio.decode(body) for key, body in self._read(run_id).bodies.items()}

    def pending(self, run_id: str) -> list[ToolCall]:
        """The calls, anywhere in the run's tree, that await a decision."""
        reel = self._read(run_id)
        return [call for call in reel.asked.values() if reel.decision(call["id"]) is None]

    def decide(self, run_id: str, call_id: str, *, approve: bool, reason: str = "") -> None:
        """Approve or deny a pending call. Running the id again then goes on.

        A decision is final. The model reads the `reason` for a denial.
        """
        if not isinstance(approve, bool):
            raise JournalError(f"approve= is True or False, not {approve!r}.")
        if call_id not in self._read(run_id).asked:
            waiting = ", ".join(call["id"] for call in self.pending(run_id)) or "none"
            raise JournalError(
                f"Run {run_id!r} has no call {call_id!r} to decide. Pending: {waiting}."
            )
        body = jsonio.encode({"approve": approve, "reason": reason, "ts": time.time()})
        if not self._backend.add(run_id, f"decision:{call_id}", body):
            earlier = self._read(run_id).decision(call_id) or {}
            if earlier.get("approve") != approve:
                was = "denied" if approve else "approved"
                raise JournalError(f"Call {call_id!r} was already {was}, and a decision is final.")

    def delete(self, run_id: str) -> bool:
        """Forget a run and its children. `False` if there is no such run."""
        return self._backend.delete(run_id)

    def close(self) -> None:
        """Let go of the file. It is opened again if the journal is used again."""
        if close := getattr(self._backend, "close", None):
            close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, run_id: str) -> Reel:
        if not (records := self._backend.records(run_id)):
            raise JournalError(
                f"The journal has no run {run_id!r}. `agl runs list` shows its runs."
            )
        return Reel(run_id, records)

    def _tape_to_replay(self, run_id: str) -> Tape:
        """A child's id is its root's id, a slash, and a path."""
        root = run_id
        while not (records := self._backend.records(root)) and "/" in root:
            root = root.rpartition("/")[0]
        tape = Tape(Reel(root, records), f"{run_id}/"[len(root) + 1 :])
        if tape.get("start") is None:
            raise JournalError(
                f"The journal has no run {run_id!r}. `agl runs list` shows its runs."
            )
        return tape


def as_journal(journal: "Journal | str | os.PathLike[str] | None") -> Journal | None:
    return journal if journal is None or isinstance(journal, Journal) else Journal(journal)
