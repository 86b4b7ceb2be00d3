"""Where spans are sent, from arguments and settings. Nothing here needs OpenTelemetry."""

import base64
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from agl._base import secrets, settings
from agl._base.checks import is_web_url
from agl.errors import ConfigError

_LANGFUSE_KEYS = ("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")
_OTLP = "OTEL_EXPORTER_OTLP"


@dataclass(frozen=True)
class Destination:
    url: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    service: str

    @property
    def place(self) -> str:
        """The server, for messages: no user name, password or query."""
        return urlsplit(self.url).netloc.rpartition("@")[2]


def switched_off() -> bool:
    return (settings.get("OTEL_SDK_DISABLED") or "").lower() == "true"


def wants_langfuse() -> bool:
    off = (settings.get("LANGFUSE_TRACING_ENABLED") or "").lower() in ("false", "0")
    return not off and any(map(settings.get, _LANGFUSE_KEYS))


def wants_otlp() -> bool:
    return bool(settings.get(f"{_OTLP}_TRACES_ENDPOINT") or settings.get(f"{_OTLP}_ENDPOINT"))


def global_provider() -> Any:
    """The tracer provider that the application has installed, if it has."""
    api = sys.modules.get("opentelemetry.trace")
    provider = api and api.get_tracer_provider()
    return provider if hasattr(provider, "add_span_processor") else None


def destination(
    endpoint: str | None, headers: Mapping[str, str] | None, service: str | None
) -> Destination | None:
    """An argument wins, then Langfuse's settings, then OTLP's."""
    listed = settings.get(f"{_OTLP}_TRACES_HEADERS") or settings.get(f"{_OTLP}_HEADERS") or ""
    pairs = (item.partition("=") for item in listed.split(",") if "=" in item)
    otlp_headers = {name.strip().lower(): unquote(value).strip() for name, _, value in pairs}
    # The exporter adds OTLP's headers by itself. Blanking them keeps one server's key from another.
    sent = dict.fromkeys(otlp_headers, "")
    if endpoint:
        url = _checked(endpoint, "endpoint=")
        url += "" if urlsplit(url).path else "/v1/traces"
    elif wants_langfuse():
        url, credentials = _langfuse()
        sent |= {"authorization": f"Basic {credentials}", "x-langfuse-ingestion-version": "4"}
    elif exact := settings.get(f"{_OTLP}_TRACES_ENDPOINT"):
        url, sent = _checked(exact, f"{_OTLP}_TRACES_ENDPOINT"), otlp_headers
    elif base := settings.get(f"{_OTLP}_ENDPOINT"):
        url = _checked(base, f"{_OTLP}_ENDPOINT").removesuffix("/v1/traces") + "/v1/traces"
        sent = otlp_headers
    else:
        return None
    sent |= {name.lower(): value.strip() for name, value in (headers or {}).items()}
    for name, value in sent.items():
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"The tracing header {name!r} holds a line break or is not ASCII.")
    secrets.remember_headers(sent)
    service = service or settings.get("OTEL_SERVICE_NAME") or "agl"
    return Destination(url, tuple(sent.items()), service)


def _langfuse() -> tuple[str, str]:
    public, secret = map(settings.get, _LANGFUSE_KEYS)
    if not (public and secret):
        raise ConfigError(f"Langfuse needs both keys. Set {_LANGFUSE_KEYS[bool(public)]} too.")
    secrets.remember(secret)
    variable = "LANGFUSE_BASE_URL" if settings.get("LANGFUSE_BASE_URL") else "LANGFUSE_HOST"
    base = _checked(settings.get(variable) or "https://cloud.langfuse.com", variable)
    url = base.partition("/api/public")[0] + "/api/public/otel/v1/traces"
    return url, base64.b64encode(f"{public}:{secret}".encode()).decode()


def _checked(url: str, setting: str) -> str:
    if is_web_url(url):
        return url.strip().rstrip("/")
    raise ConfigError(
        f"{setting} must begin with http:// or https:// and name a server, "
        "like http://localhost:4318."
    )
