"""`SKILL.md`: YAML front matter, then Markdown. Every complaint names the file and the line.

The YAML is parsed and never constructed, so no tag runs and no alias expands.
"""

import functools
import itertools
import json
import re
from typing import NamedTuple

import yaml

from agl._base.text import one_line, well_formed
from agl.errors import ConfigError

MAX_FRONT_MATTER_CHARS = 16_000
MAX_DESCRIPTION_CHARS = 1024
_MAX_DEPTH = 50
_TOO_DEEP = "the front matter is nested too deeply. Flatten it."
_NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_PLAIN_FIELD = re.compile(r"([\w-]+):[ \t]+([^\s\"'\[{|>#].*)")


class SkillText(NamedTuple):
    name: str
    description: str
    body: str


class _Broken(Exception):
    """The line, counted from 0, and what is wrong there."""


@functools.lru_cache(maxsize=512)
def parse_skill(text: str, file: str, folder: str) -> SkillText:
    """Read the text of `file`, which is in the folder named `folder`."""
    try:
        return _parse(text.split("\n"), folder)
    except _Broken as broken:
        line, problem = broken.args
        raise ConfigError(f"{file}, line {line + 1}: {problem}") from None


def _parse(lines: list[str], folder: str) -> SkillText:
    top = next((i for i, line in enumerate(lines) if line.strip()), 0)
    if lines[top].strip() != "---":
        raise _Broken(top, "a skill opens with front matter: ---, name:, description:, ---.")
    end = next((i for i in range(top + 1, len(lines)) if lines[i].rstrip() in ("---", "...")), 0)
    if not end:
        raise _Broken(top, "the front matter never ends. Close it with a line of ---.")
    fields = _fields(lines[top + 1 : end], top + 1)
    for key in ("name", "description"):
        line, value = fields.get(key, (top, ""))
        if value is None:
            raise _Broken(line, f"{key} must be text. Put it in quotes.")
        if not value:
            raise _Broken(line, f"the front matter has no {key}. Add `{key}: ...`.")
    line, name = fields["name"]
    if not _NAME.fullmatch(name := str(name).lower()):
        raise _Broken(line, "a name is 1 to 64 of a-z and 0-9, with single hyphens between them.")
    if name != folder.lower():
        raise _Broken(line, f"the name is {name!r} but the folder is {folder!r}. Make them equal.")
    line, description = fields["description"]
    if len(description := str(description)) > MAX_DESCRIPTION_CHARS:
        raise _Broken(
            line,
            f"the description is over {MAX_DESCRIPTION_CHARS:,} characters. "
            "Move the details below the front matter.",
        )
    return SkillText(name, description, "\n".join(lines[end + 1 :]).strip())


def _fields(lines: list[str], offset: int) -> dict[str, tuple[int, str | None]]:
    """Each top-level key with its line, and its value as one line of text if it is text."""
    if sum(map(len, lines)) + len(lines) > MAX_FRONT_MATTER_CHARS:
        raise _Broken(
            offset, f"the front matter is over {MAX_FRONT_MATTER_CHARS:,} characters. Shorten it."
        )
    source = "\n".join(_quote_prose(lines))

    def line_at(index: int) -> int:
        return offset + source.count("\n", 0, index)

    depths = itertools.accumulate((c in "[{") - (c in "]}") for c in source)
    if max(depths, default=0) > _MAX_DEPTH:  # the parser takes seconds to give up on these
        raise _Broken(offset, _TOO_DEEP)
    try:
        root = yaml.compose(source, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        # What was opened and never closed is at fault where it opens.
        unclosed = re.search("quoted scalar|flow|simple key", error.context or "")
        mark = (unclosed and error.context_mark) or error.problem_mark
        problem = one_line(", ".join(filter(None, (error.context, error.problem))))
        line = line_at(mark.index) if mark else offset
        raise _Broken(line, f"the front matter is not YAML: {problem}.") from None
    except yaml.reader.ReaderError as error:
        raise _Broken(line_at(error.position), "remove the control character here.") from None
    except (ValueError, OverflowError):
        raise _Broken(offset, "the front matter has a \\U escape that is no character.") from None
    except RecursionError:
        raise _Broken(offset, _TOO_DEEP) from None
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise _Broken(line_at(root.start_mark.index), "write each field as `key: value`.")
    fields: dict[str, tuple[int, str | None]] = {}
    for key, node in root.value if root else ():
        line = line_at(key.start_mark.index)
        if not isinstance(key, yaml.ScalarNode):
            raise _Broken(line, "write each field as `key: value`.")
        if (name := key.value.lower()) in fields:
            raise _Broken(line, f"{one_line(name, 40)} is given twice. Keep one.")
        is_text = isinstance(node, yaml.ScalarNode)
        fields[name] = line, " ".join(well_formed(node.value).split()) if is_text else None
    return fields


def _quote_prose(lines: list[str]) -> list[str]:
    """Quote the unquoted values that YAML would trip on, as in `description: Use when: ...`.

    Every line keeps its number.
    """
    lines = [line.rstrip() for line in lines]
    for i, line in enumerate(lines):
        if not (field := _PLAIN_FIELD.fullmatch(line)):
            continue
        end = i + 1
        while end < len(lines) and lines[end][:1] in ("", " ", "\t"):
            end += 1
        value = " ".join(" ".join([field[2], *lines[i + 1 : end]]).split())
        if field[1].lower() == "description" or ": " in f"{value.partition(' #')[0]} ":
            quoted = json.dumps(value, ensure_ascii=False)
            lines[i:end] = [f"{field[1]}: {quoted}", *[""] * (end - i - 1)]
        else:
            lines[i] = f"{field[1]}: {field[2]}"  # YAML takes no tab after the colon
    return lines
