"""A cap on what a run may spend, together with its subagents, judges and summaries."""

import itertools

from agl._base.checks import whole_number
from agl.llms.call import Call
from agl.llms.purse import Purse, Ticket, dollars
from agl.run import Run

DEFAULT_MAX_USD = 1.0


class Budget:
    """Ends a run with status `budget` once its whole tree has spent the cap.

    Separate runs do not share it, even runs of one loop; `AGL_BUDGET_USD` caps a process.

    Args:
        max_usd: Left out, it is $1, and a model with no price only draws a warning. Given, such
            a model is refused.
        max_steps: How many steps the tree's loops may take in all.
    """

    _setting = "Budget(max_usd=)"  # what to raise, for messages

    def __init__(self, max_usd: float | None = None, max_steps: int | None = None) -> None:
        if max_steps is not None:
            whole_number("max_steps", max_steps, least=0)
        self.max_usd = DEFAULT_MAX_USD if max_usd is None else dollars(max_usd, "max_usd")
        self.max_steps = max_steps
        self._chosen = max_usd is not None
        self._warned: set[str] = set()

    def around_llm_call(self, run: Run, call: Call) -> Ticket:
        owner = run
        while owner.parent and owner.parent._hooks.has(self):
            owner = owner.parent
        if self not in owner._scratch:
            purse = Purse(self.max_usd, self._setting, strict=self._chosen, owner=owner)
            purse.warned = self._warned
            taken = sum(not usage.purpose for usage in owner._usage)
            owner._scratch[self] = purse, itertools.count(taken)
        purse, steps = owner._scratch[self]
        if self.max_steps is not None and not call.purpose and next(steps) >= self.max_steps:
            raise purse.refusal(
                f"The budget of {self.max_steps} steps is spent. "
                "Raise Budget(max_steps=) to go further."
            )
        return Ticket(purse, call)
