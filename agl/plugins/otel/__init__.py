"""Runs as OpenTelemetry traces."""

from agl.plugins.otel.plugin import Otel, Span

__all__ = ["Otel", "Span"]
