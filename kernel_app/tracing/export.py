"""Export as the standard `OTEL_*` variables ask. For the command alone: a library host sets up its own."""

from __future__ import annotations

import logging
import os
import sys
from typing import TYPE_CHECKING

from kernel_app.errors import ConfigError, needs_extra, unknown

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter


def export_traces() -> None:
    """Imports nothing unless an exporter or an endpoint is named. What is left is sent as the process exits."""
    default = "otlp" if _otlp_setting("ENDPOINT") else "none"
    names = {name.strip() for name in (os.environ.get("OTEL_TRACES_EXPORTER") or default).lower().split(",")} - {"none"}
    if not names or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return
    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return  # The command runs under `opentelemetry-instrument`.
    logging.getLogger("opentelemetry").addHandler(_Warn(logging.ERROR))
    named = str(Resource.create().attributes["service.name"]).partition(":")[0] != "unknown_service"
    provider = TracerProvider(resource=Resource.create({} if named else {"service.name": "kernel-app"}))
    for name in sorted(names):
        provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    trace.set_tracer_provider(provider)


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter

        return ConsoleSpanExporter(out=sys.stderr)  # Standard output is the replies', or `--json`'s.
    from importlib.metadata import entry_points

    protocol = _otlp_setting("PROTOCOL") or "http/protobuf"
    if name == "otlp" and protocol == "http/protobuf":
        with needs_extra("otel", "exporting traces"):
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        return OTLPSpanExporter()
    installed = entry_points(group="opentelemetry_traces_exporter")
    if name == "otlp" and (protocol != "grpc" or (name := "otlp_proto_grpc") not in installed.names):
        raise ConfigError(
            f'traces cannot be sent by "{protocol}". Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or, '
            "with opentelemetry-exporter-otlp-proto-grpc installed, to grpc"
        )
    if name not in installed.names:
        raise ConfigError(f"OTEL_TRACES_EXPORTER: {unknown('exporter', name, sorted({'otlp', *installed.names}))}")
    exporter: SpanExporter = installed[name].load()()
    return exporter


def _otlp_setting(name: str) -> str | None:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")


class _Warn(logging.Handler):
    """The command shows only its own warnings, and lost traces deserve one."""

    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger("kernel_app").warning("tracing: %s", record.getMessage())
