import json

from pydantic import BaseModel

from kernel_app import HumanAgent, ParallelAgent, Team, agent
from kernel_app.testing import call

HI = [{"role": "user", "content": "Hi"}]
FITS = '{"city": "Oslo", "days": 3}'


class Trip(BaseModel):
    city: str
    days: int


def wanting(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}}


async def test_the_last_speaker_alone_is_given_the_schema_on_every_route(serve, scripted, pair):
    scripted.play(*["A draft.", f"```json\n{FITS}\n```"] * 4)
    client = (await serve(pair)).openai()
    chat, responses = client.chat.completions, client.responses
    trips = [
        (await chat.parse(model="pair", messages=HI, response_format=Trip)).choices[0].message.parsed,
        (await responses.parse(model="pair", input="Hi", text_format=Trip)).output_parsed,
    ]
    async with chat.stream(model="pair", messages=HI, response_format=Trip) as stream:
        trips.append((await stream.get_final_completion()).choices[0].message.parsed)
    async with responses.stream(model="pair", input="Hi", text_format=Trip) as stream:
        last = await stream.get_final_response()
    assert [*trips, last.output_parsed] == [Trip(city="Oslo", days=3)] * 4
    assert ["response_format" in it.body for it in scripted.requests] == [False, True] * 4
    assert (await responses.retrieve(last.id)).output_text == last.output_text


async def test_an_agent_keeps_its_functions_and_a_misfit_is_corrected(serve, scripted, chat_agent):
    def weather(city: str) -> str:
        return "Sunny."

    scripted.play(call("weather", city="Oslo"), '{"city": "Oslo"}', FITS)
    response = await (await serve(chat_agent(plugins=[weather]))).complete(**wanting(Trip.model_json_schema()))
    assert json.loads(response.json()["choices"][0]["message"]["content"]) == json.loads(FITS)


async def test_any_other_last_reply_is_restated_within_the_run(serve, scripted, chat_agent):
    scripted.respond(lambda request: FITS if "Restate" in request.system else "Oslo, for three days.")
    both = ParallelAgent(name="both", sub_agents=[chat_agent("Left"), chat_agent("Right")])
    server = await serve(Team(both, on_output=lambda line: line.replace("Oslo", "X")))
    response = await server.openai().responses.parse(model="both", input="Hi", text_format=Trip)
    assert (response.output_parsed, response.kernel_app["model_calls"]) == (Trip(city="X", days=3), 3)
    assert all(f"[{name}] said" in scripted.requests[2].text for name in ("Left", "Right"))
    assert (await server.http.get(f"/v1/sessions/{response.kernel_app['session']}")).json()["status"] == "completed"


async def test_a_reply_that_fits_costs_no_call(serve):
    @agent
    async def A(run):
        return {"ok": True}

    body = (await (await serve(A)).complete(response_format={"type": "json_object"})).json()
    assert (json.loads(body["choices"][0]["message"]["content"]), body["kernel_app"]["model_calls"]) == (
        {"ok": True},
        0,
    )


async def test_a_reply_that_never_fits_is_an_error_and_a_pattern_cannot_stall(serve, scripted, chat_agent):
    scripted.respond(lambda request: json.dumps({"word": "a" * 60 + "!"}))
    schema = {"type": "object", "properties": {"word": {"type": "string", "pattern": "^(a+)+$"}}}
    assert (await (await serve(chat_agent())).complete(**wanting(schema))).status_code == 502


async def test_a_bad_schema_is_refused_before_any_call(serve, scripted, chat_agent):
    server = await serve(chat_agent())
    for schema, named in [
        ({"type": "thing"}, "not a valid JSON Schema"),
        ({"$ref": "#/$defs/Gone"}, "not in the schema"),
        ({"patternProperties": {"a": {}}}, "not supported"),
        ({"description": "x" * 100_000}, "limit"),
    ]:
        error = (await server.complete(**wanting(schema))).json()["error"]
        assert (error["param"], named in error["message"]) == ("response_format", True), error
    assert not scripted.requests


async def test_a_pause_is_a_refusal_that_the_next_message_answers(serve, scripted):
    client = (await serve(HumanAgent(name="A", question="Where to?"))).openai()
    asked = (await client.chat.completions.parse(model="A", messages=HI, response_format=Trip)).choices[0].message
    assert (asked.parsed, "Where to?" in asked.refusal) == (None, True)
    messages = [*HI, {"role": "assistant", "refusal": asked.refusal}, {"role": "user", "content": FITS}]
    done = await client.chat.completions.parse(model="A", messages=messages, response_format=Trip)
    assert done.choices[0].message.parsed.days == 3
    async with client.responses.stream(model="A", input="Hi", text_format=Trip) as stream:
        assert "Where to?" in (await stream.get_final_response()).output[0].content[0].refusal
