"""A recorded run as a regression test."""

import copy
import os

from agl.journal.journal import Journal, existing_journal
from agl.loop import Loop
from agl.run import Result


def assert_replays(
    loop: Loop, run_id: str, journal: Journal | str | os.PathLike[str] | None = None
) -> Result:
    """Fail, showing a diff, unless `loop` still makes the requests of the recorded run.

    Args:
        journal: Where the run is recorded, if not in the loop's own journal.
    """
    __tracebackhide__ = True
    if isinstance(journal, str | os.PathLike):
        with existing_journal(journal) as opened:
            return assert_replays(loop, run_id, opened)
    if journal is not None:
        loop = copy.copy(loop)
        loop.journal = journal
    result = loop.replay(run_id)
    if result.divergence or result.error:
        raise AssertionError(str(result.divergence or f"The replay failed: {result.answer}"))
    return result
