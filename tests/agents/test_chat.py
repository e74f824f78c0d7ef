import pytest
from pydantic import BaseModel, Field
from semantic_kernel.connectors.ai import PromptExecutionSettings
from semantic_kernel.contents import ChatMessageContent, ImageContent, TextContent
from semantic_kernel.functions import KernelArguments

from kernel_app import ChatCompletionAgent, ConfigError, ModelError
from kernel_app.testing import Reply, call, calls


def ping() -> str:
    return "pong"


class Review(BaseModel):
    score: int = Field(le=10)


@pytest.mark.parametrize("value", ['a & b < "c"', "?a=1&copy=2 &lt;b&gt;\r\n", "\x1b[0m\x00", "{other} {{$other}}"])
@pytest.mark.parametrize("placeholder", ["{v}", "{v?}", "{{$v}}", "{{ $v }}"])
async def test_a_value_goes_into_instructions_as_it_is(scripted, chat_agent, placeholder, value):
    scripted.play("ok")
    await chat_agent(instructions=f"<{placeholder}>").session().run("go", state={"v": value, "other": "no"})
    assert scripted.requests[0].system == f"<{value}>"


@pytest.mark.parametrize("text", ["{{name}}", '{{"a":1}}', "{{ a + b }}", "{{Plugin.fn}}", '{"a": {"b": 1}}', "{}"])
async def test_other_braces_are_text(scripted, chat_agent, text):
    scripted.play("ok")
    await chat_agent(instructions=text).session().run("go")
    assert scripted.requests[0].system == text


async def test_placeholders_are_required_optional_or_escaped(scripted, chat_agent):
    with pytest.raises(ConfigError, match='"A" reads the state key "draft"'):
        await chat_agent(instructions="{draft}").session().run("go")
    scripted.play("ok")
    await chat_agent(instructions=r"[{draft?}] \{draft}").session().run("go")
    assert [request.system for request in scripted.requests] == ["[] {draft}"]


async def test_structured_values_are_allowed_used_or_not(scripted, chat_agent):
    scripted.play("ok")
    agent = chat_agent(instructions="{user} {user.name}", arguments=KernelArguments(unused={"a": object()}))
    await agent.session().run("go", state={"user": {"name": "文"}})
    assert scripted.requests[0].system == '{"name":"文"} 文'


async def test_changed_instructions_apply_to_the_next_call(scripted, chat_agent):
    scripted.play("1", "2")
    agent = chat_agent(instructions="old")
    thread = (await agent.get_response("go")).thread
    agent.instructions = "new"
    await agent.get_response("again", thread=thread)
    assert [request.system for request in scripted.requests] == ["old", "new"]


async def test_an_override_lasts_one_call(scripted, chat_agent):
    scripted.play("1", "2")
    agent = chat_agent(arguments=KernelArguments(PromptExecutionSettings(temperature=0.1)))
    await agent.get_response("go", arguments=KernelArguments(PromptExecutionSettings(temperature=0.9)))
    await agent.get_response("go")
    assert [request.body["temperature"] for request in scripted.requests] == [0.9, 0.1]


async def test_a_lone_surrogate_is_replaced_at_input(scripted, chat_agent):
    scripted.play("1", "2")
    await chat_agent().session().run("a\ud83db")
    await chat_agent().get_response("a\ud83db")
    assert [request.last for request in scripted.requests] == ["a\ufffdb"] * 2


async def test_images_reach_the_model(scripted, chat_agent):
    scripted.play("a dot")
    image = ImageContent(data=b"png", mime_type="image/png", data_format="base64")
    await chat_agent().session().run(ChatMessageContent(role="user", items=[TextContent(text="what?"), image]))
    assert scripted.requests[0].last == [
        {"type": "text", "text": "what?"},
        {"type": "image_url", "image_url": {"url": image.data_uri}},
    ]


async def test_a_required_call_is_enforced_and_the_invented_answer_never_shown(scripted, chat_agent):
    scripted.play("Invented meeting", call("ping"), "Real answer")
    events = [it async for it in chat_agent(plugins=[ping], tool_choice="required").session().stream("go")]
    assert "".join(it.text for it in events if it.type == "text_delta") == "Real answer"
    assert [request.body.get("tool_choice") for request in scripted.requests] == ["required", "required", None]
    assert "Invented" not in scripted.requests[2].text


async def test_a_rejected_call_does_not_count_as_the_required_one(scripted, chat_agent):
    scripted.play(call("nothing"), "Invented", "Invented", "Invented")
    with pytest.raises(ModelError, match="no usable reply in 3 tries") as failure:
        await chat_agent(plugins=[ping], tool_choice="required").session().run("go")
    assert failure.value.result.messages == []


@pytest.mark.parametrize("last", ["I gave up.", call("ping")])
async def test_endless_calls_end_in_one_try_at_an_answer_and_a_reason(scripted, chat_agent, last):
    scripted.play(call("ping"), call("ping"), last, "later")
    session = chat_agent(plugins=[ping], max_tool_rounds=2).session()
    result = await session.run("go")
    assert scripted.requests[2].body["tool_choice"] == "none"
    assert (result.reason, result.text) == ("max_iterations", last if isinstance(last, str) else "")
    assert [it.type for it in result.events if it.type.startswith("tool")] == ["tool_call", "tool_result"] * 2
    assert (await session.run("and now?")).text == "later"


async def test_text_and_reasoning_stay_with_their_own_step(scripted, chat_agent):
    deltas = [{"reasoning_content": "hmm"}, *calls(call("ping"), text="Checking.").stream(1)]
    scripted.play(Reply(deltas=deltas), "Done.")
    result = await chat_agent(plugins=[ping]).session().run("go")
    step = scripted.requests[1].messages[2]
    assert (step["content"], step["reasoning_content"], len(step["tool_calls"])) == ("Checking.", "hmm", 1)
    assert [message.content for message in result.messages] == ["Done."]


async def test_structured_output_is_validated_and_asked_for_again(scripted, chat_agent):
    scripted.play("great!", '{"score": 99}', '```json\n{"score": 9}\n```')
    result = await chat_agent(output_schema=Review, output_key="review").session().run("go")
    assert "score: Input should be less than or equal to 10" in scripted.requests[2].last
    assert scripted.requests[0].body["response_format"]["json_schema"]["schema"]["required"] == ["score"]
    assert (result.output, result.state) == (Review(score=9), {"review": {"score": 9}})


async def test_structured_output_that_never_fits_fails_the_run(scripted, chat_agent):
    scripted.respond(lambda request: '{"score": "high"}')
    schema = {"type": "object", "properties": {"score": {"type": "integer"}}}
    with pytest.raises(ModelError, match="score: 'high' is not of type 'integer'"):
        await chat_agent(output_schema=schema).session().run("go")


async def test_an_agent_with_a_schema_can_still_call_functions(scripted, chat_agent):
    scripted.play(call("ping"), '{"score": 1}')
    result = await chat_agent(output_schema=Review, plugins=[ping]).session().run("go")
    assert "response_format" not in scripted.requests[0].body
    assert result.output.score == 1


async def test_a_thread_reports_tool_steps_as_they_happen(scripted, chat_agent):
    scripted.play(call("ping"), "ok")
    steps = []

    async def note(message):
        steps.append(message.items[0].content_type)

    assert [str(it) async for it in chat_agent(plugins=[ping]).invoke("go", on_intermediate_message=note)] == ["ok"]
    assert steps == ["function_call", "function_result"]


async def test_each_request_starts_with_the_bytes_of_the_one_before(scripted, chat_agent):
    scripted.play(call("ping"), "a", "b", call("ping"), "c")
    session = chat_agent(plugins=[ping]).session()
    for request in ("one", "two", "three"):
        await session.run(request)
    for earlier, later in zip(scripted.requests, scripted.requests[1:], strict=False):
        assert later.messages[: len(earlier.messages)] == earlier.messages
        assert later.body["tools"] == earlier.body["tools"]


async def test_a_model_that_never_makes_its_required_call_validly_may_not_answer(scripted, chat_agent):
    scripted.respond(lambda request: call("nothing") if request.body["tool_choice"] == "required" else "Invented")
    with pytest.raises(ModelError, match="no valid call in 3 tries"):
        await chat_agent(plugins=[ping], tool_choice="required", max_tool_rounds=1).session().run("go")


async def test_with_no_services_a_model_is_taken_by_its_name(scripted, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
    scripted.play("ok")
    await ChatCompletionAgent(model="gpt-5.6-luna").session().run("go")
    assert scripted.requests[0].body["model"] == "gpt-5.6-luna"


async def test_blank_lines_ahead_of_a_call_are_not_shown_as_the_start_of_a_reply(scripted, chat_agent):
    scripted.play(calls(call("ping"), text="\n\n"), Reply(deltas=[{"content": it} for it in (" ", "a", " ", "b")]))
    events = [event async for event in chat_agent(plugins=[ping]).session().stream("go")]
    assert [it.text for it in events if it.type == "text_delta"] == [" a", " ", "b"]


async def test_a_required_call_needs_a_function(chat_agent):
    with pytest.raises(ConfigError, match="no function to call"):
        await chat_agent(tool_choice="required").session().run("go")


async def test_a_function_is_described_in_the_protocols_own_fields_alone(scripted, chat_agent):
    def forecast(day: str) -> str:
        """The weather."""

    scripted.play("Sunny.")
    await chat_agent(tools=[forecast]).session().run("Weather?")
    assert scripted.requests[0].body["tools"][0]["function"].keys() == {"name", "description", "parameters"}


async def test_a_fence_inside_an_answers_own_text_is_not_taken_for_the_answer(scripted, chat_agent):
    scripted.play('Here it is: {"snippet": "```{}```"}')
    result = await chat_agent(output_schema={"type": "object"}).session().run("Show an empty object")
    assert result.output == {"snippet": "```{}```"}
