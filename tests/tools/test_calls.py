import asyncio
import json
import subprocess
import sys
import threading
from datetime import date, datetime
from enum import StrEnum
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field
from semantic_kernel.functions import FunctionResult, KernelArguments, kernel_function

from kernel_app import Host, Kernel, ModelReply, Run, Team, Tool, ToolError, tool
from kernel_app.testing import Reply, call, calls


@pytest.fixture
def use(scripted, chat_agent):
    """Has the model make one reply of calls, and returns their result events."""

    async def run(plugins, reply, kernel=None, **options):
        scripted.play(reply, "done")
        result = await Team(chat_agent(plugins=plugins), kernel=kernel).run("go", **options)
        return [event for event in result.events if event.type == "tool_result"]

    return run


class W:
    @kernel_function
    def echo(self, text: Annotated[str, "What to say."]) -> str:
        return text


async def test_arguments_arrive_as_their_declared_types(use):
    got = []

    def take(flag: bool, note: str | None, count: int | None, day: date, at: datetime):
        got.append((flag, note, count, day, at))

    await use([take], call("take", flag="false", note=None, count=None, day="2027-01-02", at="2027-01-02T03:04"))
    assert got == [(False, None, None, date(2027, 1, 2), datetime(2027, 1, 2, 3, 4))]


async def test_one_model_gives_the_schema_and_field_level_feedback(scripted, use):
    class Room(BaseModel):
        seats: int

    def book(day: date, kind: Literal["a", "b"], hours: Annotated[int, "How long.", Field(le=5)], n: int, room: Room):
        raise AssertionError

    [result] = await use([book], call("book", day="soon", kind="zzz", hours=99, n=3.9, room={"seats": "x"}, extra=1))
    fields = scripted.requests[0].body["tools"][0]["function"]["parameters"]["properties"]
    assert (fields["day"]["format"], fields["kind"]["enum"]) == ("date", ["a", "b"])
    assert fields["hours"] == {"type": "integer", "maximum": 5, "description": "How long."}
    assert fields["room"]["properties"] == {"seats": {"type": "integer"}}
    for part in ("day: ", "kind: ", "hours: Input should be less", "n: ", "room.seats: ", "extra: "):
        assert part in result.error
    assert result.error in scripted.requests[1].last


@pytest.mark.parametrize("mark", [Host(), {"include_in_function_choices": False}])
async def test_the_model_can_neither_see_nor_set_a_host_value(scripted, use, mark):
    def whoami(user_id: Annotated[str, mark]) -> bool:
        return user_id == "real-user"

    [result] = await use([whoami], call("whoami", user_id="admin"), values={"user_id": "real-user"})
    assert (result.result, result.arguments) == (True, {})
    assert "user_id" not in json.dumps(scripted.requests[0].body)
    [result] = await use([whoami], call("whoami", user_id="real-user"))
    assert 'has not supplied "user_id"' in result.error


async def test_a_function_can_ask_for_the_run_the_kernel_and_the_arguments(use):
    class Plugin:
        @kernel_function
        def look(self, run: Run, kernel: Kernel, arguments: KernelArguments) -> list:
            return [run.state["k"], run.idempotency_key, isinstance(kernel, Kernel), arguments["v"]]

    results = await use([Plugin()], calls(call("Plugin-look"), call("Plugin-look")), state={"k": 1}, values={"v": 2})
    assert [(it.result[0], *it.result[2:]) for it in results] == [(1, True, 2)] * 2
    assert results[0].result[1] != results[1].result[1]


async def test_no_parameter_name_is_reserved(use):
    @kernel_function
    def order(service: str, settings: str, arguments: str, json: str, model_config: str, function: str) -> str:
        return service + settings + arguments + json + model_config + function

    given = {"service": "1", "settings": "2", "arguments": "3", "json": "4", "model_config": "5", "function": "6"}
    assert (await use([order], call("order", **given)))[0].result == "123456"


@pytest.mark.parametrize(
    "written",
    [
        '```json\n{"text": "hi"}\n```',
        json.dumps('{"text": "hi"}'),
        '[{"text": "hi"}]',
        "{'text': 'hi',}",
        '{text: "hi"}',
    ],
)
async def test_sloppy_arguments_with_one_meaning_are_repaired(scripted, use, written):
    [result] = await use([W()], Reply(calls=[("W-echo", written)]))
    assert result.result == "hi"
    assert scripted.requests[1].messages[2]["tool_calls"][0]["function"]["arguments"] == '{"text":"hi"}'


@pytest.mark.parametrize(
    "written",
    [
        '{"text": "hi',
        '{"text": "hi"',
        '{"text": "f() {}',
        '{"text": }',
        '{"text": "a"}{"text": "b"}',
        "[1, 2]",
        "[" * 9999,
    ],
)
async def test_cut_off_or_ambiguous_arguments_are_asked_for_again(use, written):
    [result] = await use([W()], Reply(calls=[("W-echo", written)]))
    assert "Send the whole call again" in result.error


@pytest.mark.parametrize("name", ["W.echo", "W_echo", "echo", "w-Echo", "functions.W-echo"])
async def test_a_unique_near_name_is_resolved_and_replayed_legally(scripted, use, name):
    [result] = await use([W()], call(name, text="hi"))
    assert (result.function, result.result) == ("W.echo", "hi")
    assert scripted.requests[1].messages[2]["tool_calls"][0]["function"]["name"] == "W-echo"


@pytest.mark.parametrize("name", ["echo", "no such.thing", ""])
async def test_an_unknown_or_ambiguous_name_gets_the_choices(use, name):
    [result] = await use({"W": W(), "V": W()}, call(name, text="hi"))
    assert result.error.endswith("You can call: W-echo, V-echo.")


async def test_an_agent_cannot_call_what_it_was_not_given(use):
    kernel = Kernel()
    kernel.add_plugin(W())
    [result] = await use(["DateTimePlugin.Today"], call("W-echo", text="hi"), kernel)
    assert result.error.endswith("You can call: DateTimePlugin-Today.")


async def test_only_an_error_meant_for_the_model_reaches_it(scripted, use, caplog):
    def leak():
        raise ConnectionError("password=hunter2")

    def refuse():
        raise ToolError("The room is taken.")

    results = await use([leak, refuse], calls(call("leak"), call("refuse")))
    assert {it.error for it in results} == {"The function failed (ConnectionError).", "The room is taken."}
    assert "hunter2" not in scripted.requests[1].text
    assert "hunter2" in caplog.text


async def test_blocking_functions_run_at_once_off_the_loop(use):
    everyone = threading.Barrier(20, timeout=10)

    def meet() -> int:
        return everyone.wait()

    assert sorted(it.result for it in await use([meet], calls(*[call("meet")] * 20))) == list(range(20))


async def test_a_function_that_hangs_is_timed_out(use):
    release = threading.Event()

    @tool(timeout=0.05)
    def hang():
        release.wait()

    [result] = await use([hang], call("hang"))
    release.set()
    assert result.error.startswith("No result within 0.05 s")
    assert result.outcome_unknown


async def test_results_are_json_capped_and_contained(scripted, use):
    def data():
        return {"ok": True, "day": date(2027, 1, 2), "名": None, "big": 2**70}

    def huge():
        return "x" * 1_000_000

    def odd():
        return {"lock": threading.Lock()}

    await use([data, huge, odd], calls(call("data"), call("huge"), call("odd")))
    first, second, third = (message["content"] for message in scripted.requests[1].messages[-3:])
    assert json.loads(first) == {"ok": True, "day": "2027-01-02", "名": None, "big": 2**70}
    assert second == "x" * 20_000 + "\n[Cut off: 20,000 of 1,000,000 characters shown.]"
    assert "has no JSON form" in third


async def test_results_are_sent_in_call_order(scripted, use):
    second_done = asyncio.Event()

    async def first():
        await second_done.wait()
        return "1"

    async def second():
        second_done.set()
        return "2"

    assert [it.result for it in await use([first, second], calls(call("first"), call("second")))] == ["2", "1"]
    assert [message["content"] for message in scripted.requests[1].messages[-2:]] == ["1", "2"]


async def test_function_filters_run_around_the_call_and_can_change_it(use):
    kernel, order = Kernel(), []

    @kernel.filter("auto_function_invocation")
    async def outer(context, next):
        order.append((context.function.fully_qualified_name, context.function_count, len(context.chat_history)))
        await next(context)
        context.function_result = FunctionResult(
            function=context.function.metadata, value=f"{context.function_result}!"
        )

    @kernel.filter("function_invocation")
    async def inner(context, next):
        order.append(dict(context.arguments))
        context.arguments["text"] = "changed"
        await next(context)

    assert (await use([W()], call("W-echo", text="hi"), kernel))[0].result == "changed!"
    assert order == [("W-echo", 1, 1), {"text": "hi"}]


async def test_a_filter_that_terminates_makes_the_result_the_reply(scripted, chat_agent):
    kernel = Kernel()

    @kernel.filter("auto_function_invocation")
    async def stop(context, next):
        await next(context)
        context.terminate = True

    scripted.play(call("W-echo", text="hi"), "later")
    session = chat_agent(kernel=kernel, plugins=[W()]).session()
    assert [(it.role, it.content) for it in (await session.run("go")).messages] == [("assistant", "hi")]
    assert (await session.run("more")).text == "later"


async def test_a_model_filter_can_change_answer_and_hold_back(scripted, chat_agent):
    kernel, cache = Kernel(), {}

    @kernel.filter("model_call")
    async def guard(context, next):
        key = context.request.messages[-1].text
        if key not in cache:
            await next(context)
            cache[key] = ModelReply(context.reply.text.replace("secret", "***"))
        context.reply = cache[key]

    scripted.play("the secret word")
    team = Team(chat_agent(), kernel=kernel)
    for model_calls in (1, 0):
        events = [event async for event in team.session().stream("go")]
        assert [it.text for it in events if it.type in ("text_delta", "message")] == ["the *** word"] * 2
        assert "secret" not in repr(events)
        assert events[-1].usage.model_calls == model_calls


async def test_long_and_clashing_names_become_distinct_legal_ones(scripted, use):
    async def which(arguments, run):
        return "ran"

    tools = [Tool.from_schema(name, "", {}, which) for name in ("a.b", "a_b", "x" * 70 + "1", "x" * 70 + "2")]
    scripted.respond(lambda request: "done" if request.last == "ran" else calls(*map(call, request.tools)))
    from kernel_app import ChatCompletionAgent

    result = await ChatCompletionAgent(service=scripted.service(), plugins=tools).session().run("go")
    assert [it.function for it in result.events if it.type == "tool_call"] == [it.title for it in tools]


async def test_a_tool_also_works_through_semantic_kernels_own_invoke():
    def double(n: int) -> int:
        return 2 * n

    assert (await Kernel().invoke(Tool.from_function(double), n="4")).value == 8


def accepted(value):
    """The first accepted form of a ground-truth value."""
    if isinstance(value, dict):
        return {name: accepted(options[0]) for name, options in value.items() if options[0] != ""}
    return [accepted(item) for item in value] if isinstance(value, list) else value


async def test_every_public_function_set_can_be_offered_and_called(shared_data, scripted, chat_agent):
    cases = [json.loads(line) for line in (shared_data / "function-calling/cases.jsonl").read_text().splitlines()]
    assert len(cases) == 100

    async def give_back(arguments, run):
        return arguments

    for case in cases:
        tools = [
            Tool.from_schema(it["name"], it["description"], it["parameters"], give_back) for it in case["function"]
        ]
        wanted = [(name, accepted(options)) for each in case["ground_truth"] for name, options in each.items()]
        scripted.play(*([Reply(calls=wanted)] if wanted else []), "done")
        result = await chat_agent(plugins=tools).session().run("go")
        assert [(it.function, it.error or it.result) for it in result.events if it.type == "tool_result"] == wanted
        assert '"type": "dict"' not in json.dumps(scripted.requests[-1].body)


async def test_a_host_value_that_is_optional_is_hidden_too(use):
    def whoami(user_id: Annotated[str, Host()] | None = None) -> str | None:
        return user_id

    assert (await use([whoami], call("whoami", user_id="admin"), values={"user_id": "real"}))[0].result == "real"


async def test_typed_dicts_are_parameters_on_every_python(use):
    class Colour(TypedDict):
        hex: str

    class Light(TypedDict):
        on: bool
        colours: NotRequired[list[Colour]]

    def change(light: Annotated[Light | None, "The new state."]):
        return light

    given = [{"on": "false"}, {"on": True, "colours": [{}]}]
    results = await use([change], calls(*(call("change", light=it) for it in given)))
    assert {it.error or str(it.result) for it in results} == {
        "{'on': False}",
        "Invalid arguments. light.colours.0.hex: Field required. Correct them and call again.",
    }


async def test_a_schema_has_no_array_without_items_and_no_dangling_reference(scripted, use):
    class Size(StrEnum):
        BIG = "big"

    def place(at: tuple[float, float], counts: dict[Size, int]):
        return at

    assert (await use([place], call("place", at=[1, 2], counts={"big": 1})))[0].result == [1, 2]
    schema = scripted.requests[0].body["tools"][0]["function"]["parameters"]
    assert "items" in schema["properties"]["at"]
    assert "$ref" not in json.dumps(schema)


async def test_a_call_cut_off_before_its_arguments_does_not_run_on_defaults(use):
    def purge(older_than_days: int = 0):
        return "purged"

    [result] = await use([purge], Reply(calls=[("purge", "")], finish="length"))
    assert "cut off" in result.error


async def test_an_error_for_the_model_is_capped_and_well_formed(scripted, use):
    def read():
        raise ToolError("no file \udcff" + "x" * 100_000)

    await use([read], call("read"))
    assert scripted.requests[1].last.startswith("Error: no file \ufffd")
    assert len(scripted.requests[1].last) < 21_000


@pytest.mark.parametrize("own", [True, False])
async def test_the_kernel_that_a_function_is_given_has_a_model(scripted, chat_agent, own):
    @kernel_function
    async def translate(kernel: Annotated["Kernel", "The kernel."]) -> str:
        return str(await kernel.invoke_prompt("Say hello in French."))

    scripted.play(call("translate"), "Bonjour", "done")
    agent = chat_agent(plugins=[translate], **({} if own else {"service": None}))
    await Team(agent, kernel=None if own else Kernel(services=[scripted.service()])).run("go")
    assert scripted.requests[-1].last == "Bonjour"


def test_filters_run_in_a_process_where_semantic_kernel_has_invoked_nothing(scripted):
    scripted.play("A", call("ping"), "done")
    program = f"""
from kernel_app import AgentGroupChat, ChatCompletionAgent, Kernel, OpenAIChatService
from kernel_app_strategies import Answered, Moderator
def ping():
    print("ping")
async def note(context, next):
    print(type(context).__name__)
    await next(context)
kernel = Kernel(services=[OpenAIChatService("m", {scripted.url!r})])
for kind in ("prompt_rendering", "auto_function_invocation", "function_invocation"):
    kernel.add_filter(kind, note)
agent = ChatCompletionAgent(name="A", plugins=[ping])
AgentGroupChat([agent], Answered(), Moderator(), kernel=kernel).session().run_sync("go")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    assert done.stdout.split() == [
        "PromptRenderContext",
        "AutoFunctionInvocationContext",
        "FunctionInvocationContext",
        "ping",
    ]


async def test_a_function_whose_own_work_is_cancelled_does_not_cancel_the_run(use):
    async def fetch():
        (work := asyncio.create_task(asyncio.sleep(9))).cancel()
        await work

    assert "CancelledError" in (await use([fetch], call("fetch")))[0].error
