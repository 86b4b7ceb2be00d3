"""What a loop needs to run unattended: a trace, a cap, a short history, a policy and its rules."""

import sys
from typing import Any

from agl import LLM, Approval, Compact, Loop, Plugins, Skills, default_plugins
from agl.std_tools import current_workspace, list_files, read_file, shell, write_file


def drafts_only(name: str, args: dict[str, Any]) -> bool | str:
    root = current_workspace()
    target = (root / str(args.get("path", ""))).resolve()  # so that drafts/../x does not pass
    if name == "write_file" and target.is_relative_to(root / "drafts"):
        return True
    return "you may write files under drafts/, and nothing else"


production = default_plugins(verbose=False) + Plugins(
    Compact(), Approval(ask=drafts_only), Skills(only=["plain-writing"])
)

loop = Loop(LLM(), [list_files, read_file, write_file, shell], plugins=production)
result = loop.run("Describe what this folder holds, in drafts/overview.md.")
print(result.status, result.answer)
sys.exit(not result.passed)
