"""Each library, used as its own documentation would have it.

A module's `agent(url, tool)` is an async context manager. What it yields has `await run(task)`,
which gives the answer, and `stream(task)`, which yields its text. The graph libraries also have
`chain(nodes, sync=, database=)`, which yields `run(run_id)` and `await arun(run_id)`.
"""
