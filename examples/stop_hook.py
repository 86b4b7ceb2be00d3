"""A stop hook looks at what was done, not at what the model says, and sends it back to work."""

from agl import LLM, Agent, AgentHooks
from agl.std_tools import current_workspace

hooks = AgentHooks()


@hooks.on_stop
def list_is_saved(answer: str) -> str | None:
    if not (current_workspace() / "packing.md").exists():
        return "packing.md does not exist. Save the list with write_file."
    return None


agent = Agent.with_builtins(LLM(), hooks=hooks)
result = agent.run("Make a packing list for a day's hike, and save it as packing.md.")

for event in result.events:
    if event.type.startswith("stop_"):
        print(f"{event.type}: {event.message}")
print(result.output)
