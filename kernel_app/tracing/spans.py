"""Reporting a run to the host's tracer provider. The spans are read off the log as the run ends."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import trace

from kernel_app.run.scope import Scope
from kernel_app.tracing.conventions import OPERATION, Describer, Description, attributes_of
from kernel_app.tracing.tree import SpanNode, tree_of

_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def traced(scope: Scope, *, resumed: bool) -> AbstractContextManager[None]:
    """Does nothing until the host has set a tracer provider."""
    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return nullcontext()
    return _Trace(provider.get_tracer("kernel_app"), scope).around(resumed)


class _Trace:
    def __init__(self, tracer: trace.Tracer, scope: Scope) -> None:
        self._tracer, self._scope, self._start = tracer, scope, time.time()
        self._shared = {"gen_ai.conversation.id": scope.log.session, "kernel_app.run.id": scope.id}
        self._with_content = os.environ.get(_CONTENT, "").lower() in ("true", "span_only", "span_and_event")

    @contextmanager
    def around(self, resumed: bool) -> Iterator[None]:
        """The run's span is current meanwhile, so that spans made by tools and libraries join its trace."""
        earlier = (self._scope.log.last_run[-1].seq or 0) if self._scope.log.last_run else 0
        attributes = {**self._shared, OPERATION: "invoke_workflow"}
        name, failure = f"invoke_workflow {self._scope.team.name}", None
        span = self._tracer.start_span(name, attributes=attributes, start_time=self._nanoseconds(self._start))
        span.set_attribute("kernel_app.run.resumed", resumed)
        try:
            # An exception's text may quote a message, so it is not recorded unasked.
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                yield
        except Exception as error:
            failure = type(error).__name__
            raise
        finally:
            if span.is_recording():
                self._report(span, earlier, failure)
            span.end()

    def _report(self, span: trace.Span, earlier: int, failure: str | None) -> None:
        """`earlier` is the last event from before this attempt. Of those, only the run's opening is taken in."""
        run = [event for event in self._scope.log.last_run if event.run == self._scope.id]
        opening = ("user_message", "approval_dropped")
        root = tree_of((it for it in run if (it.seq or 0) > earlier or it.type in opening), self._start)
        describe = Describer(self._scope.team, root, run)
        about = describe(root)
        about.error = failure or about.error
        span.set_attributes(attributes_of(about, with_content=self._with_content))
        self._set_status(span, about)
        for child in root.children:
            self._emit(child, span, describe)

    def _emit(self, node: SpanNode, parent: trace.Span, describe: Describer) -> None:
        about = describe(node)
        attributes = attributes_of(about, with_content=self._with_content)
        span = self._tracer.start_span(
            about.name,
            trace.set_span_in_context(parent),
            trace.SpanKind.CLIENT if node.kind == "model" else trace.SpanKind.INTERNAL,
            {**self._shared, "gen_ai.agent.name": node.agent, **attributes},
            start_time=self._nanoseconds(node.start),
        )
        self._set_status(span, about)
        for child in node.children:
            self._emit(child, span, describe)
        span.end(self._nanoseconds(node.end))

    def _set_status(self, span: trace.Span, about: Description) -> None:
        if about.error:
            span.set_status(trace.StatusCode.ERROR, about.cause if self._with_content else None)

    def _nanoseconds(self, seconds: float) -> int:
        return int(max(seconds, self._start) * 1e9)
