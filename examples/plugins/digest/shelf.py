"""Documents in one folder, and their summaries in another."""

from dataclasses import dataclass
from pathlib import Path

from agl import ToolError
from agl.std_tools import read_file, use_workspace

KINDS = (".md", ".txt", ".pdf")


@dataclass(frozen=True)
class Shelf:
    inbox: Path
    summaries: Path

    def waiting(self) -> list[str]:
        """The documents with no summary, or one that is older than they are."""
        documents = (path for path in self.inbox.glob("*") if path.suffix.lower() in KINDS)
        return sorted(path.name for path in documents if self._needs_summary(path))

    def read(self, name: str) -> str:
        try:
            with use_workspace(self.inbox):
                return read_file(name)
        except ToolError as error:  # or one bad file would hold up all the rest
            return f"It cannot be read, so give that as its summary: {error}"

    def save(self, name: str, summary: str) -> None:
        if name not in self.waiting():  # the model's text never becomes a path unchecked
            raise ToolError(f"No document named {name!r} is waiting. Call next_document.")
        (self.summaries / f"{name}.md").write_text(summary, encoding="utf-8")

    def _needs_summary(self, document: Path) -> bool:
        summary = self.summaries / f"{document.name}.md"
        try:
            return summary.stat().st_mtime < document.stat().st_mtime
        except FileNotFoundError:
            return document.is_file()
