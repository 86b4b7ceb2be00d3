"""Kinds of option that several commands have."""

from typing import Annotated

from cyclopts import Parameter

Flag = Annotated[bool, Parameter(negative="")]  # with no --no-... beside it
AsJson = Annotated[Flag, Parameter(name="--json")]
OpenPage = Annotated[Flag, Parameter(name="--open")]
