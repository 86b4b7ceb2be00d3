"""`agl doctor`: which settings are in force, and what the model's server can do."""

import dataclasses
import platform
import sys
from typing import Annotated, Literal

from cyclopts import Parameter
from rich.console import Console
from rich.text import Text

import agl
from agl._base import extras, jsonio, secrets
from agl._base.text import printable
from agl.cli._checkup import Finding, checkup
from agl.cli._inventory import advice, in_force, resolved
from agl.errors import ConfigError
from agl.llms import LLM

Flag = Annotated[bool, Parameter(negative="")]
_EXTRAS = {
    "local": ("xllamacpp", "huggingface_hub"),
    "mcp": ("mcp",),
    "otel": ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http"),
    "host": ("cronsim", "onnxruntime"),
    "server": ("fastapi", "a2a"),
    "cluster": ("psycopg", "temporalio"),
}
_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red", "skip": "dim"}


async def command(
    *,
    model: str | None = None,
    role: Literal["worker", "judge", "smart"] = "worker",
    api: Literal["chat", "responses", "anthropic"] | None = None,
    timeout: float = 120,
    offline: Flag = False,
    as_json: Annotated[bool, Parameter(name="--json", negative="")] = False,
) -> int:
    """Show the settings in force and their sources, then try the model with a few short requests.

    The exit code is 1 if a check failed. Keys are never shown.

    Args:
        model: The model to try. By default, the one that is set for the role.
        role: Whose model to try.
        api: The API to speak. By default, AGL_API, or the one that the URL implies.
        timeout: Seconds to wait for each reply.
        offline: Show the settings, and send nothing.
        as_json: Print one JSON object.
    """
    if not timeout > 0:
        raise ConfigError(f"--timeout is a number of seconds above 0, not {timeout:g}.")
    out = Console(quiet=as_json, soft_wrap=True)
    installed = [extra for extra, modules in _EXTRAS.items() if extras.installed(*modules)]
    about = f"agl {agl.__version__}, Python {platform.python_version()} on {sys.platform}"
    out.print(Text(f"{about}. Extras: {', '.join(installed) or 'none'}."))

    given, used, llm = in_force(), [], None
    findings = [Finding("settings", "warn", *note) for note in advice(given)]
    try:
        llm = LLM(model, role=role, api=api, timeout=timeout, max_retries=1)
        used = resolved(llm, role, model_given=bool(model), api_given=bool(api))
    except ConfigError as error:
        findings.append(Finding("settings", "fail", str(error)))
    for heading, rows in (("Settings", given), ("Model", used)):
        out.print(Text(f"\n{heading}", "bold"), *([] if rows else [Text("(none)", "dim")]))
        widths = [max((min(len(row[i]), 48) for row in rows), default=0) for i in (0, 1)]
        for name, value, source in rows:
            line = _safe(f"  {name:<{widths[0]}}  {value:<{widths[1]}}  ")
            out.print(Text.assemble(line, (_safe(source), "dim")))

    if findings or not offline:
        out.print(Text("\nChecks", "bold"))
    for finding in findings:
        _show(out, finding)
    if llm and not offline:
        async for finding in checkup(llm):
            findings.append(finding)
            _show(out, finding)
    healthy = all(finding.status != "fail" for finding in findings)
    if as_json:
        document = {
            "ok": healthy,
            "version": agl.__version__,
            "extras": installed,
            "settings": [row._asdict() for row in given],
            "model": [row._asdict() for row in used],
            "checks": list(map(dataclasses.asdict, findings)),
        }
        print(secrets.scrub(jsonio.encode(document).decode()))
    return 0 if healthy else 1


def _show(out: Console, finding: Finding) -> None:
    status = (f"  {finding.status:<5}", _STYLES[finding.status])
    out.print(Text.assemble(status, f" {finding.check:<18} ", _safe(finding.detail)))
    if finding.cure:
        out.print(Text(f"{'':27}{_safe(finding.cure)}"))


def _safe(text: str) -> str:
    return printable(secrets.scrub(text))
