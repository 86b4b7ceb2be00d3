"""An approval that waits, for days if need be, while no process runs.

python examples/approval_wait.py     # pauses before the refund, and exits
agl runs show refund-1042
agl runs approve refund-1042         # or: agl runs deny refund-1042 --reason "..."
python examples/approval_wait.py     # goes on where it was
"""

import sys
from pathlib import Path

from agl import DEFER, LLM, Approval, Loop, default_plugins

ORDERS = {1042: "One kettle, $89.00, delivered on 3 March. The customer reports a cracked lid."}
NO_QUESTIONS_USD = 20


def find_order(number: int) -> str:
    """Look an order up by its number."""
    return ORDERS.get(number, "There is no such order.")


def refund(number: int, usd: float) -> str:
    """Pay money back for an order."""
    with Path("refunds.csv").open("a") as ledger:
        ledger.write(f"{number},{usd:.2f}\n")
    return f"Refunded ${usd:.2f}."


def policy(name, args):
    usd = args.get("usd")
    return True if isinstance(usd, int | float) and 0 < usd <= NO_QUESTIONS_USD else DEFER


support = Loop(
    LLM(),
    [find_order, refund],
    name="support",
    plugins=default_plugins() + Approval(["refund"], ask=policy),
    journal="runs.db",
)

if __name__ == "__main__":
    result = support.run("Order 1042 came damaged. Refund it in full.", run_id="refund-1042")
    for call in result.pending:
        print(f"{call['name']}({call['arguments']}) waits. To let it run:")
        print(f"  agl runs approve {result.run.id} {call['id']}")
    if result.status != "paused":
        print(result.answer)
        sys.exit(not result.passed)
