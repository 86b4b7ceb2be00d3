"""A recorded run as a regression test."""

import copy
import os

from agl.errors import JournalError
from agl.journal import Journal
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
    if journal is not None:
        if not (isinstance(journal, Journal) or os.path.exists(journal)):  # noqa: PTH110
            raise JournalError(f"There is no journal at {journal}. Record a run there first.")
        loop = copy.copy(loop)
        loop.journal = journal if isinstance(journal, Journal) else Journal(journal)
    result = loop.replay(run_id)
    if result.divergence or result.error:
        raise AssertionError(str(result.divergence or f"The replay failed: {result.answer}"))
    return result
