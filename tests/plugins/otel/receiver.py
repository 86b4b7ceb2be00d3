"""An OTLP/HTTP collector on loopback, which decodes what it is sent."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class Span:
    name: str
    id: bytes
    parent: bytes
    trace: bytes
    attributes: dict
    events: list
    failed: bool
    message: str
    start: int
    end: int
    service: str


class Receiver:
    """Use it in a `with` block. While `answering` is clear, requests hang."""

    def __init__(self, status=200):
        self.spans, self.requests, self.bytes = [], [], b""
        self.answering = threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver._take(self.path, self.headers, body)
                receiver.answering.wait()
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def one(self, name):
        (span,) = self.named(name)
        return span

    def paths(self):
        """Each span as the names from its root down to it, sorted."""
        by_id = {span.id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent])} > {span.name}" if span.parent else span.name

        return sorted(map(path, self.spans))

    def _take(self, path, headers, body):
        self.requests.append((path, headers))
        self.bytes += body
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = _plain(group.resource.attributes)["service.name"]
            self.spans += [
                Span(
                    s.name,
                    s.span_id,
                    s.parent_span_id,
                    s.trace_id,
                    _plain(s.attributes),
                    [(event.name, _plain(event.attributes)) for event in s.events],
                    s.status.code == s.status.STATUS_CODE_ERROR,
                    s.status.message,
                    s.start_time_unix_nano,
                    s.end_time_unix_nano,
                    service,
                )
                for scope in group.scope_spans
                for s in scope.spans
            ]


def _plain(pairs):
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    return getattr(value, kind)
