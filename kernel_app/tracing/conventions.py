"""Each span of a run in the words of OpenTelemetry's GenAI conventions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import urlsplit

from kernel_app import events as ev
from kernel_app.log.runs import is_reply
from kernel_app.messages import Call
from kernel_app.run.scope import TeamLike
from kernel_app.schemas.arguments import parse_arguments
from kernel_app.sk.service import Connector, services_of
from kernel_app.tracing.tree import SpanNode
from kernel_app.values import as_text

E = TypeVar("E", bound=ev.Event)
_Request = ev.InputNeeded | ev.ApprovalNeeded
OPERATION = "gen_ai.operation.name"
_PROVIDERS = {
    "AzureAIInference": "azure.ai.inference",
    "Azure": "azure.ai.openai",
    "Bedrock": "aws.bedrock",
    "Google": "gcp.gemini",
    "GoogleAI": "gcp.gemini",
    "MistralAI": "mistral_ai",
    "VertexAI": "gcp.vertex_ai",
}
"""By the start of a service's class name. For any other, that start is the name: `openai`, `anthropic`, `local`."""


@dataclass(slots=True)
class Description:
    """`content` and `cause` may hold what people and models wrote. A value of None is left out."""

    name: str
    attributes: dict[str, Any]
    content: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    cause: str | None = None


class Describer:
    """`log` is the whole run, since a wait for a person began in an earlier attempt than the one that it ends in."""

    def __init__(self, team: TeamLike, run: SpanNode, log: Sequence[ev.Event]) -> None:
        self._asked: dict[tuple[str, str], float] = {
            (it.type, it.id): it.time for it in reversed(log) if isinstance(it, _Request)
        }
        self._answers = {it.id: it for it in log if isinstance(it, ev.InputGiven)}
        self._team, end = team, _last(run, ev.RunEnded)
        self._stopped = end is not None and end.reason in ("cancelled", "budget")
        self._services = services_of(team)

    def __call__(self, node: SpanNode) -> Description:
        kinds = {
            "run": self._run,
            "agent": self._agent,
            "strategy": _strategy,
            "model": self._model,
            "tool": self._tool,
            "question": self._question,
        }
        about = kinds[node.kind](node)
        if node.kind not in ("run", "tool") and not self._stopped and _ends_in_failed_call(node):
            about.error = "ModelError"
        return about

    def _run(self, node: SpanNode) -> Description:
        end, asked = _last(node, ev.RunEnded), _last(node, ev.UserMessage)
        detail = end.detail if end and end.reason != "awaiting_input" else ""  # That one is the question's text.
        dropped = [it.function for it in node.events if isinstance(it, ev.ApprovalDropped)]
        attributes = {
            OPERATION: "invoke_workflow",
            "gen_ai.workflow.name": self._team.name,
            "kernel_app.run.reason": end and end.reason,
            "kernel_app.usage.cost": end and end.usage.cost,
            "kernel_app.run.detail": detail or None,
            "kernel_app.run.dropped_calls": dropped or None,
        }
        content = {
            "gen_ai.input.messages": asked and [{"role": "user", "parts": _parts(asked.text)}],
            "gen_ai.output.messages": [_said(it) for it in _replies(node)] or None,
        }
        error = "budget" if end and end.reason == "budget" else None
        return Description(f"invoke_workflow {self._team.name}", attributes, content, error, end.error if end else None)

    def _agent(self, node: SpanNode) -> Description:
        agent, said = self._team.agents.get(node.agent), _last(node, ev.AgentMessage)
        retried = [it.code for it in node.events if isinstance(it, ev.Retried)]
        attributes = {
            OPERATION: "invoke_agent",
            "gen_ai.agent.description": agent and agent.description,
            "kernel_app.agent.type": agent and agent.kind,
            "kernel_app.agent.retries": len(retried) or None,
            "kernel_app.agent.retry_codes": retried or None,
        }
        content = {"gen_ai.output.messages": said and [_said(said)]}
        return Description(f"invoke_agent {node.agent}", attributes, content)

    def _model(self, node: SpanNode) -> Description:
        call = _last(node, ev.ModelCalled)
        assert call
        finish = {"complete": "tool_calls" if call.calls else "stop", "incomplete": "length"}.get(call.outcome)
        attributes = {
            OPERATION: "chat",
            "gen_ai.request.model": call.model,
            "gen_ai.response.finish_reasons": finish and [finish],
            "gen_ai.usage.input_tokens": call.usage.input_tokens or None,
            "gen_ai.usage.output_tokens": call.usage.output_tokens or None,
            "gen_ai.usage.cache_read.input_tokens": call.usage.cached_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": call.usage.reasoning_tokens or None,
            "kernel_app.usage.cost": call.usage.cost,
            "kernel_app.call.purpose": call.purpose,
            "kernel_app.call.outcome": call.outcome,
            **self._server(call.model),
        }
        reply = {"role": "assistant", "parts": _parts(call.reply, call.calls), "finish_reason": finish}
        content = {"gen_ai.output.messages": finish and [reply]}
        return Description(f"chat {call.model}", attributes, content)

    def _tool(self, node: SpanNode) -> Description:
        call, result = _last(node, ev.ToolEvent), _last(node, ev.ToolResult)
        attributes: dict[str, Any] = {
            OPERATION: "execute_tool",
            "gen_ai.tool.name": call and call.function,
            "gen_ai.tool.call.id": call and call.id,
            "gen_ai.tool.type": "function",
            "kernel_app.tool.approval": "needed" if _last(node, ev.ApprovalNeeded) else None,
        }
        if decided := _last(node, ev.ApprovalDecided):
            attributes["kernel_app.tool.approval"] = "approved" if decided.approved else "denied"
            attributes["kernel_app.tool.edited"] = decided.edited
            attributes |= self._wait(ev.ApprovalNeeded.type, decided)
        content = {
            "gen_ai.tool.call.arguments": call and call.arguments,
            "gen_ai.tool.call.result": result and result.result,
        }
        about = Description(f"execute_tool {call.function}" if call else "execute_tool", attributes, content)
        if result and result.error is not None:
            about.error, about.cause = "invalid_call" if result.rejected else "ToolError", result.error
        return about

    def _question(self, node: SpanNode) -> Description:
        (event,) = node.events
        assert isinstance(event, ev.InputNeeded | ev.InputAccepted)
        status = "answered" if isinstance(event, ev.InputAccepted) else "asked_again" if event.problem else "asked"
        given = None if status == "asked" else self._answers.get(event.id)
        attributes = {"kernel_app.question.id": event.id, "kernel_app.question.status": status}
        content = {"kernel_app.question.text": event.question, "kernel_app.question.answer": given and given.text}
        wait = self._wait(ev.InputNeeded.type, given) if given else {}
        return Description(f"question {node.agent}", attributes | wait, content)

    def _wait(self, request: str, answer: ev.InputGiven | ev.ApprovalDecided) -> dict[str, Any]:
        seconds = answer.time - self._asked.get((request, answer.id), answer.time)
        return {"kernel_app.wait.seconds": seconds, "kernel_app.wait.answered_by": answer.by or None}

    def _server(self, model: str) -> dict[str, Any]:
        """The log has only the model's name, so of services that share one, this gives what they have in common."""
        first, *others = [_server_of(it) for it in self._services if it.ai_model_id == model] or [{}]
        common = {key: value for key, value in first.items() if all(it[key] == value for it in others)}
        return {"gen_ai.provider.name": "unknown"} | common


def _server_of(service: Connector) -> dict[str, Any]:
    maker = type(getattr(service, "connector", service)).__name__.partition("Chat")[0]
    url = urlsplit(service.service_url() or "")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(maker) or maker.lower() or "unknown",
        "server.address": url.hostname,
        "server.port": url.port or {"http": 80, "https": 443}.get(url.scheme),
    }


def _strategy(node: SpanNode) -> Description:
    selected, judged = _last(node, ev.Selected), _last(node, ev.Judged)
    calls = [call for child in node.children if (call := _last(child, ev.ModelCalled))]
    purposes = {call.purpose for call in calls}
    judges = "selection" not in purposes and bool(judged or "termination" in purposes)
    decision = selected or judged
    attributes = {
        "kernel_app.strategy.type": decision and decision.by,
        "kernel_app.strategy.selected": selected and selected.agent,
        "kernel_app.strategy.done": judged and judged.done,
    }
    content = {"kernel_app.strategy.reason": decision and decision.reason}
    name = "termination" if judges else "selection"
    return Description(f"{name} {node.agent}", attributes, content)


def _ends_in_failed_call(node: SpanNode) -> bool:
    """A call that the run's own end cut short is logged as failed too."""
    if node.children:
        return _ends_in_failed_call(node.children[-1])
    return any(isinstance(event, ev.ModelCalled) and event.outcome == "failed" for event in node.events)


def _last(node: SpanNode, kind: type[E]) -> E | None:
    return next((event for event in reversed(node.events) if isinstance(event, kind)), None)


def _replies(node: SpanNode) -> Iterator[ev.AgentMessage]:
    for child in node.children:
        yield from _replies(child)
    yield from (event for event in node.events if isinstance(event, ev.AgentMessage) and is_reply(event))


def _said(message: ev.AgentMessage) -> dict[str, Any]:
    finish = "length" if message.incomplete else "stop"
    return {"role": "assistant", "name": message.agent, "parts": _parts(message.text), "finish_reason": finish}


def _parts(text: str, calls: tuple[Call, ...] = ()) -> list[dict[str, Any]]:
    made = [
        {"type": "tool_call", "id": it.id, "name": it.name, "arguments": parse_arguments(it.arguments)} for it in calls
    ]
    return [{"type": "text", "content": text}, *made] if text else made


def attributes_of(about: Description, *, with_content: bool) -> dict[str, Any]:
    """Content goes as JSON text, since span attributes are flat."""
    content = {key: as_text(value) for key, value in about.content.items() if with_content and value is not None}
    return {key: it for key, it in {**about.attributes, **content, "error.type": about.error}.items() if it is not None}
