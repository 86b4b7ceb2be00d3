"""Pydantic's part: JSON Schemas from types, and validation with errors that a model can act on."""

import inspect
import re
from typing import Annotated, Any

import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from agl._base.text import one_line
from agl.errors import ConfigError
from agl.tools.signature import Parameter, bad_arguments
from agl.tools.typed_dicts import portable

_MAX_PROBLEMS = 8


class Untitled(GenerateJsonSchema):
    """Leaves out the title of each field, which only repeats its name in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def problems(error: pydantic.ValidationError) -> str:
    """Each field that is wrong, and why."""
    found = error.errors(include_url=False, include_input=False)[:_MAX_PROBLEMS]
    lines = [(".".join(map(str, problem["loc"])), problem["msg"]) for problem in found]
    return "; ".join(f"{where}: {what}" if where else what for where, what in lines)


def first_sentence(error: Exception) -> str:
    """Pydantic's complaint about a type, without the advice and the link that follow it."""
    return one_line(re.split(r"\.?\n|\. ", str(error))[0])


class Arguments:
    """One tool's parameters as a model class."""

    def __init__(
        self, tool: str, parameters: list[Parameter], takes_more: bool, names: dict[str, Any]
    ) -> None:
        self._tool = tool
        # Fields go by alias, since a parameter may be called `schema`, `copy` or `_id`.
        self._fields = {f"p{index}": parameter for index, parameter in enumerate(parameters)}
        config = pydantic.ConfigDict(extra="allow" if takes_more else "forbid")
        try:
            hints = portable(tuple(parameter.hint for parameter in parameters), names)
            fields: dict[str, Any] = {
                key: _field(parameter._replace(hint=hint))
                for (key, parameter), hint in zip(self._fields.items(), hints, strict=True)
            }
            self._model = pydantic.create_model("Arguments", __config__=config, **fields)
            self._model.model_rebuild(_types_namespace=names)
            self._schema = self._model.model_json_schema(schema_generator=Untitled)
        except (pydantic.PydanticUserError, NameError) as error:
            raise ConfigError(
                f"Tool {tool!r} has a parameter that JSON cannot express: "
                f"{first_sentence(error)}. Use plain types, dataclasses or "
                "pydantic models, or pass the object through InjectedState."
            ) from error

    def schema(self) -> dict[str, Any]:
        return {key: value for key, value in self._schema.items() if key != "title"}

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the types that the function declares. Raises `ToolError`."""
        try:
            parsed = self._model.model_validate(arguments)
        except pydantic.ValidationError as error:
            # Models often write null for an optional argument that they mean to leave out.
            wrong = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
            optional = wrong - set(self._schema.get("required", ()))
            kept = {k: v for k, v in arguments.items() if v is not None or k not in optional}
            if len(kept) < len(arguments):
                return self.validate(kept)
            raise bad_arguments(self._tool, problems(error)) from None
        return (parsed.model_extra or {}) | {
            parameter.name: getattr(parsed, key)
            for key, parameter in self._fields.items()
            if parameter.name in arguments or isinstance(parameter.default, FieldInfo)
        }


def _field(parameter: Parameter) -> tuple[Any, Any]:
    name, hint, default, description = parameter
    notes: dict[str, Any] = {"description": description} if description else {}
    return (
        Annotated[hint, pydantic.Field(alias=name, **notes)],
        ... if default is inspect.Parameter.empty else default,
    )
