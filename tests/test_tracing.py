import asyncio
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from kernel_app import (
    AgentGroupChat,
    ChatCompletionAgent,
    HumanAgent,
    Kernel,
    LoopAgent,
    ModelError,
    ModelReply,
    ParallelAgent,
    Team,
    ToolError,
    tool,
)
from kernel_app.testing import Reply, ScriptedServer, call
from kernel_app_strategies import KernelFunctionSelectionStrategy, KernelFunctionTerminationStrategy

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def spans(monkeypatch):
    """Gives the finished spans. A provider can be set only once in a process, so this one is just lent."""
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter.get_finished_spans


def outline(spans, parent=None):
    """Also checks that each span lies within its parent."""
    lines = []
    for span in spans:
        if (span.parent and span.parent.span_id) == (parent and parent.context.span_id):
            assert parent is None or parent.start_time <= span.start_time <= span.end_time <= parent.end_time
            lines += [span.name, *(f"  {line}" for line in outline(spans, span))]
    return lines


def named(spans, name):
    return [span for span in spans if span.name == name]


def weather(city: str) -> str:
    if city == "Atlantis":
        raise ToolError("Atlantis has sunk")
    return "drizzle"


@pytest.fixture
def desk(scripted, chat_agent):
    scripted.play("B", call("weather", city="Bergen"), "Bring an umbrella.", "yes")
    members = [chat_agent("A"), chat_agent("B", tools=[weather])]
    strategies = KernelFunctionTerminationStrategy(), KernelFunctionSelectionStrategy()
    return Team(AgentGroupChat(members, *strategies, name="Desk"), name="office")


async def test_run_agent_strategy_model_and_tool_spans_nest(spans, desk):
    await desk.run("Forecast?")
    assert outline(spans()) == [
        "invoke_workflow office",
        "  invoke_agent Desk",
        "    selection Desk",
        "      chat scripted",
        "    invoke_agent B",
        "      chat scripted",
        "      execute_tool weather",
        "      chat scripted",
        "    termination Desk",
        "      chat scripted",
    ]
    steps = [named(spans(), name)[0] for name in ("selection Desk", "invoke_agent B", "termination Desk")]
    assert steps[0].end_time <= steps[1].start_time <= steps[1].end_time <= steps[2].start_time
    assert steps[0].attributes["kernel_app.strategy.selected"] == "B"


async def test_attributes_are_those_of_the_genai_conventions(spans, desk, monkeypatch):
    monkeypatch.setenv(CONTENT, "true")
    await desk.session("s1").run("Forecast?")
    used = {key for span in spans() for key in span.attributes if key.startswith("gen_ai.")}
    assert used <= {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI")}
    operations = {span.attributes.get("gen_ai.operation.name") for span in spans()} - {None}
    assert operations <= {it.value for it in gen_ai_attributes.GenAiOperationNameValues}
    chat = named(spans(), "chat scripted")[1]
    assert chat.kind == trace.SpanKind.CLIENT
    assert dict(chat.attributes).items() >= {
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.conversation.id", "s1"),
        ("gen_ai.usage.input_tokens", 10),
        ("gen_ai.usage.output_tokens", 5),
        ("gen_ai.response.finish_reasons", ("tool_calls",)),
        ("server.address", "127.0.0.1"),
    }


@pytest.mark.parametrize("asked", [False, True])
async def test_message_text_is_recorded_only_if_asked(spans, desk, monkeypatch, asked):
    monkeypatch.setenv(CONTENT, str(asked))
    await desk.run("Forecast?")
    exported = "".join(span.to_json() for span in spans())
    assert [word in exported for word in ("Forecast", "Bergen", "drizzle", "umbrella")] == [asked] * 4


async def test_failures_are_marked_without_their_text(spans, scripted, chat_agent):
    scripted.play(call("weather", city="Atlantis"), Reply("cannot answer about Atlantis", status=400))
    with pytest.raises(ModelError):
        await Team(chat_agent(tools=[weather])).run("Forecast?")
    failed = {span.name: span.attributes["error.type"] for span in spans() if not span.status.is_ok}
    assert failed == {
        "execute_tool weather": "ToolError",
        **dict.fromkeys(["chat scripted", "invoke_agent A", "invoke_workflow A"], "ModelError"),
    }
    assert "Atlantis" not in "".join(span.to_json() for span in spans())


async def test_a_run_joins_the_hosts_trace_and_a_tools_own_span_joins_the_runs(spans, scripted, chat_agent):
    def query() -> str:
        with trace.get_tracer("host").start_as_current_span("SELECT"):
            return "3 rows"

    scripted.play(call("query"), "Three.")
    with trace.get_tracer("host").start_as_current_span("GET /ask") as request:
        async for _ in chat_agent(tools=[query]).session().stream("How many?"):
            assert trace.get_current_span() is request
    assert outline(spans())[:3] == ["GET /ask", "  invoke_workflow A", "    SELECT"]


def test_a_blocking_run_joins_the_hosts_trace(spans, scripted, chat_agent):
    scripted.play("Hello.")
    with trace.get_tracer("host").start_as_current_span("job"):
        Team(chat_agent()).run_sync("Hi")
    assert outline(spans()) == ["job", "  invoke_workflow A", "    invoke_agent A", "      chat scripted"]


async def test_a_resumed_run_reports_only_its_new_work(spans, scripted, chat_agent):
    @tool(approval=True)
    def pay() -> str:
        return "paid"

    scripted.play(call("pay"), "Done.")
    session = chat_agent(tools=[pay]).session()
    await session.run("Pay it")
    before = spans()
    await session.approve()
    after = spans()[len(before) :]
    assert outline(after) == ["invoke_workflow A", "  invoke_agent A", "    execute_tool pay", "    chat scripted"]
    assert [it.attributes["kernel_app.tool.approval"] for it in named(spans(), "execute_tool pay")] == [
        "needed",
        "approved",
    ]
    first, second = (span.attributes for span in named(spans(), "invoke_workflow A"))
    assert (first["kernel_app.run.resumed"], second["kernel_app.run.resumed"]) == (False, True)
    assert first["kernel_app.run.id"] == second["kernel_app.run.id"]


async def test_branches_passes_and_called_agents_each_get_their_own_spans(spans, scripted, chat_agent):
    scripted.respond(lambda it: call("C", request="Help") if it.tools == ["C"] and len(it.messages) == 2 else "ok")
    loop = LoopAgent(name="Twice", sub_agents=[chat_agent("A")], max_iterations=2, exit_loop=False)
    await Team(ParallelAgent(name="Both", sub_agents=[loop, chat_agent("B", tools=[chat_agent("C")])])).run("Go")
    lines = "\n".join(line[4:] for line in outline(spans()))
    assert "invoke_agent Twice" + "\n  invoke_agent A\n    chat scripted" * 2 in lines
    assert "invoke_agent B\n  chat scripted\n  execute_tool C\n    invoke_agent C\n      chat scripted" in lines
    assert named(spans(), "invoke_agent B")[0].start_time == named(spans(), "invoke_agent Twice")[0].start_time


async def test_sessions_that_run_together_have_separate_traces(spans, scripted, chat_agent):
    scripted.respond(lambda request: "ok")
    team = Team(chat_agent())
    await asyncio.gather(*(team.run("Hi") for _ in range(3)))
    assert len({(it.context.trace_id, it.attributes["gen_ai.conversation.id"]) for it in spans()}) == 3


async def test_a_cancelled_run_ends_its_span(spans, scripted, chat_agent):
    scripted.play(Reply("one two three", pause=5))
    stream = chat_agent().session().stream("Hi")
    while (await anext(stream)).type != "text_delta":
        pass
    await stream.aclose()
    assert named(spans(), "invoke_workflow A")[0].attributes["kernel_app.run.reason"] == "cancelled"
    assert all(span.status.is_ok for span in spans())


async def test_the_library_sets_up_no_provider(desk, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    await desk.run("Forecast?")
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


@pytest.fixture
def collector():
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.received.append((self.path, self.headers["x-team"], ExportTraceServiceRequest.FromString(body)))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_command_exports_as_the_standard_variables_say(collector, scripted, team_file):
    scripted.play("Hello.")
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue",
        "OTEL_TRACES_EXPORTER": "otlp,console",
    }
    words = ["run", team_file("agents: {A: {}}"), "Hi", "--json", "--model", "m", "--base-url", scripted.url]
    done = subprocess.run(
        [sys.executable, "-m", "kernel_app", *words], env=os.environ | variables, capture_output=True, text=True
    )
    assert [json.loads(line) for line in done.stdout.splitlines()][-1]["reason"] == "completed"
    assert '"name": "chat m"' in done.stderr
    [(path, header, request)] = collector.received
    [sent] = request.resource_spans
    assert (path, header) == ("/v1/traces", "blue")
    assert {it.key: it.value.string_value for it in sent.resource.attributes}["service.name"] == "kernel-app"
    assert [span.name for span in sent.scope_spans[0].spans] == ["chat m", "invoke_agent A", "invoke_workflow team"]


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"OTEL_TRACES_EXPORTER": "otpl"}, 'Did you mean "otlp"?'),
        ({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, 'sent by "http/json"'),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, 'pip install "kernel-app[otel]"'),
        ({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_SDK_DISABLED": "true"}, None),
    ],
)
def test_an_exporter_that_cannot_be_had_is_one_line(command, monkeypatch, variables, complaint):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    done = command("plugins", "list")
    assert (done.code == 2 and complaint in done.err) if complaint else done.code == 0


@pytest.mark.parametrize(
    ("type", "provider"),
    [("google", "gcp.gemini"), ("semantic_kernel.connectors.ai.open_ai:OpenAIChatCompletion", "openai")],
)
async def test_the_provider_is_named_as_the_conventions_have_it(spans, chat_agent, type, provider):
    async def answer(context, next):
        context.reply = ModelReply("Hi")

    pytest.importorskip("google.genai" if type == "google" else "openai")
    kernel = Kernel(model_call_filters=[answer])
    service = kernel.add_model("m", type=type, api_key="key", settings={"max_tokens": 9})
    await chat_agent(service=service, kernel=kernel).session().run("go")
    assert named(spans(), "chat m")[0].attributes["gen_ai.provider.name"] == provider


async def test_a_question_is_a_span_that_says_who_answered_and_keeps_its_text_private(spans, monkeypatch):
    session = HumanAgent(name="H", question="Is 4111 your card?", choices=["mine", "stolen"]).session()
    (question,) = (await session.run("go")).questions
    await session.answer(question.id, "perhaps")
    assert not any(word in it.to_json(None) for it in spans() for word in ("your card", "perhaps"))
    monkeypatch.setenv(CONTENT, "true")
    await asyncio.sleep(0.02)
    await session.answer(question.id, "mine", by="ann")
    asked = [it.attributes for it in named(spans(), "question H")]
    assert [it["kernel_app.question.status"] for it in asked] == ["asked", "asked_again", "answered"]
    assert (asked[2]["kernel_app.wait.answered_by"], asked[2]["kernel_app.question.answer"]) == ("ann", "mine")
    assert asked[2]["kernel_app.wait.seconds"] >= 0.02 and outline(spans())


async def test_a_calls_span_has_who_decided_and_the_arguments_that_ran(spans, scripted, chat_agent, monkeypatch):
    monkeypatch.setenv(CONTENT, "true")
    scripted.play(call("weather", city="Bergen"), "Wet.", call("weather", city="Rome"), "Hello.")
    session = chat_agent(tools=[weather], approve=["weather"]).session()
    await session.run("Forecast?")
    await session.approve(arguments={"city": "Oslo"}, by="sue")
    ran = named(spans(), "execute_tool weather")[-1].attributes
    assert json.loads(ran["gen_ai.tool.call.arguments"]) == {"city": "Oslo"}
    assert (ran["kernel_app.wait.answered_by"], ran["kernel_app.tool.edited"]) == ("sue", True)
    await session.run("And Rome?")
    await session.run("Never mind")
    assert spans()[-1].attributes["kernel_app.run.dropped_calls"] == ("weather",)


async def test_an_agent_that_succeeds_on_a_retry_says_so_and_is_no_error(spans, scripted, chat_agent):
    scripted.play(Reply("no", status=400), "Hello.")
    await Team(chat_agent(retry={"times": 1, "backoff": 0})).run("Hi")
    (agent,) = named(spans(), "invoke_agent A")
    assert (agent.attributes["kernel_app.agent.retries"], agent.status.is_ok) == (1, True)
    assert [it.status.is_ok for it in named(spans(), "chat scripted")] == [False, True]


async def test_a_call_is_not_put_down_to_another_server_of_the_same_model(spans, scripted):
    with ScriptedServer("From the backup.") as backup:
        scripted.play(Reply("Down.", status=503))
        await Team(ChatCompletionAgent(name="A", service=scripted.service(fallback=[backup.service()]))).run("Hi")
    answered = [it.attributes for it in spans() if it.name == "chat scripted"][-1]
    assert (answered["server.address"], answered.get("server.port")) == ("127.0.0.1", None)
