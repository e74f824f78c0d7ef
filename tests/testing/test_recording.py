import json
import subprocess
import sys

import pytest
from openai import AsyncOpenAI
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion

from kernel_app import ChatService, ConfigError, Kernel, ModelError, ModelReply, ParallelAgent, Team
from kernel_app.testing import Recording, ReplayError, Reply, call

pytest_plugins = ["pytester"]
KEY = "made-up-key-0123456789"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recordings" / "one.json"


@pytest.fixture
def play(path):
    async def play(agent, *messages, ignore=(), **options):
        with Recording(path, **options) as recording:
            recording.ignore(*ignore)
            session = recording.attach(Team(agent)).session()
            return [await session.run(message) for message in messages][-1]

    return play


async def test_a_replay_gives_the_same_run_and_calls_no_model(play, scripted, chat_agent):
    asked = []

    def weather(city: str) -> str:
        asked.append(city)
        return "drizzle"

    scripted.play("Hello.", call("weather", city="台北"), "Bring an umbrella.")
    live, again = [await play(chat_agent(tools=[weather]), "Hi", "Forecast?") for _ in range(2)]
    assert (again.text, again.usage) == ("Bring an umbrella.", live.usage)
    assert [it.type for it in again.events] == [it.type for it in live.events]
    assert (len(scripted.requests), asked) == (3, ["台北", "台北"])


async def test_a_changed_request_shows_a_diff(play, scripted, chat_agent):
    scripted.play("Hello.")
    await play(chat_agent(instructions="Be kind.\nBe brief.\nSign off."), "Hi")
    with pytest.raises(ReplayError, match="not recorded") as caught:
        await play(chat_agent(instructions="Be kind.\nBe thorough.\nSign off."), "Hi")
    assert "\n-Be brief.\\n\n+Be thorough.\\n\n" in str(caught.value)
    assert len(scripted.requests) == 1


@pytest.mark.parametrize(("messages", "complaint"), [("a", "were not made"), ("abc", "All the recorded calls")])
async def test_fewer_or_more_calls_fail(play, scripted, chat_agent, messages, complaint):
    scripted.play("1", "2")
    await play(chat_agent(), *"ab")
    with pytest.raises(ReplayError, match=complaint):
        await play(chat_agent(), *messages)


async def test_a_divergence_that_was_caught_still_fails(play, path, scripted, chat_agent):
    scripted.play("Hello.")
    await play(chat_agent(), "Hi")
    recording = Recording(path)
    with pytest.raises(ReplayError):
        await recording.attach(chat_agent()).get_response("Bye")
    with pytest.raises(ReplayError, match="Bye"):
        recording.close()


async def test_branches_with_equal_requests_get_their_own_replies_in_any_order(play, scripted, chat_agent):
    def fan_out(names):
        return ParallelAgent(
            name="All", sub_agents=[chat_agent(it, instructions="Vote.", output_key=it) for it in names]
        )

    scripted.play(Reply("slow", delay=0.05), "second", "third")
    live = await play(fan_out("ABC"), "Go")
    assert (await play(fan_out("CBA"), "Go")).state == live.state
    assert len(set(live.state.values())) == 3


async def test_a_recording_holds_no_key(play, path, scripted, chat_agent, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    scripted.play(f"Your key is {KEY}.")
    settings = {"max_tokens": 9, "extra_headers": {"x-auth": "hush"}, "extra_body": {"api_key": "hush"}}
    await play(chat_agent(instructions=f"The key is {KEY}.", settings=settings), "Hi")
    text = path.read_text()
    assert [secret for secret in (KEY, "hush", "scripted-key", scripted.url) if secret in text] == []
    assert '"max_tokens": 9' in text


async def test_a_recording_that_holds_an_escaped_key_replays(play, path, scripted, chat_agent, monkeypatch):
    scripted.play("Hello.")
    await play(chat_agent(), "Open ?key=made%2Fup%2Fkey%2F0123456789")
    monkeypatch.setenv("SHOP_API_KEY", "made/up/key/0123456789")
    assert (await play(chat_agent(), "Open ?key=made%2Fup%2Fkey%2F0123456789")).text == "Hello."
    assert len(scripted.requests) == 1


async def test_a_team_files_keys_are_not_needed_on_replay(path, scripted, team_file, monkeypatch):
    file = team_file("""
        models:
          default: {name: big, base_url: "${LLM_URL}", api_key: "${LLM_KEY}"}
          fast: {name: small, base_url: "${LLM_URL}"}
        agents: {A: {model: fast}}
    """)
    scripted.play("Hello.")
    with monkeypatch.context() as live, Recording(path) as recording:
        live.setenv("LLM_URL", scripted.url)
        live.setenv("LLM_KEY", KEY)
        await recording.load_team(file).run("Hi")
    with Recording(path, "none") as recording:
        assert (await recording.load_team(file).run("Hi")).text == "Hello."


async def test_a_model_is_not_prepared_on_replay(play, chat_agent):
    downloads = []

    class Embedded(ChatService):
        async def prepare(self):
            downloads.append(self)

        async def complete(self, request, on_text=None):
            return ModelReply("Hello.")

    for _ in range(2):
        assert (await play(chat_agent(service=Embedded(ai_model_id="big")), "Hi")).text == "Hello."
    assert len(downloads) == 1


async def test_a_stock_connector_is_recorded(play, scripted, chat_agent):
    scripted.play("Hello.")
    async with AsyncOpenAI(api_key=KEY, base_url=scripted.url) as client:
        for _ in range(2):
            agent = chat_agent(service=OpenAIChatCompletion("stock", async_client=client))
            assert (await play(agent, "Hi")).text == "Hello."
    assert len(scripted.requests) == 1


async def test_an_agents_own_filter_runs_on_replay(play, scripted, chat_agent):
    async def shout(context, next):
        await next(context)
        context.reply = ModelReply(context.reply.text + "!")

    scripted.play("Hello")
    for _ in range(2):
        agent = chat_agent(kernel=Kernel(model_call_filters=[shout]))
        assert (await play(ParallelAgent(name="All", sub_agents=[agent]), "Hi")).text == "Hello!"


async def test_ignored_text_may_change(play, scripted, chat_agent):
    scripted.play("Noted.")
    await play(chat_agent(), "Today is 2027-01-02")
    assert (await play(chat_agent(), "Today is 2028-03-04", ignore=[r"\d{4}-\d\d-\d\d"])).text == "Noted."


async def test_a_failed_call_leaves_no_recording(path, scripted, chat_agent):
    scripted.play(Reply("overloaded", status=503))
    with Recording(path) as recording, pytest.raises(ModelError):
        await recording.attach(Team(chat_agent())).run("Hi")
    assert not path.exists()


def test_a_missing_or_damaged_file_is_named(path):
    with pytest.raises(ConfigError, match="no such recording"):
        Recording(path, "none")
    path.parent.mkdir()
    path.write_text("<<<<<<< HEAD")
    with pytest.raises(ConfigError, match=r"one\.json: it is not a recording"):
        Recording(path)


def test_the_fixture_records_passing_tests_then_replays_them(pytester, scripted):
    scripted.respond(lambda request: request.last)
    pytester.makepyfile(
        test_team=f"""
        import pytest
        from kernel_app import ChatCompletionAgent, OpenAIChatService

        @pytest.mark.parametrize("word", ["yes", "YES", "no"])
        def test_echo(recording, word):
            agent = recording.attach(ChatCompletionAgent(name="A", service=OpenAIChatService("m", "{scripted.url}")))
            assert agent.session().run_sync(word).text.lower() == "yes"
        """
    )
    for flags, requests in [((), 3), ((), 4), (("--kernel-app-record=all",), 7)]:
        pytester.runpytest_inprocess("--tb=no", "-p", "no:asyncio", *flags).assert_outcomes(passed=2, failed=1)
        assert len(scripted.requests) == requests
    files = (pytester.path / "recordings/test_team").iterdir()
    assert {json.loads(it.read_text())["calls"][0]["reply"]["text"] for it in files} == {"yes", "YES"}


def test_the_pytest_plugin_and_the_commands_help_import_nothing_heavy():
    code = "import sys, kernel_app.testing.fixtures, kernel_app.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"semantic_kernel", "openai", "pydantic", "opentelemetry"}.isdisjoint(loaded)


async def test_a_refusal_is_replayed_so_that_the_context_is_reduced_alike(play, scripted, chat_agent):
    too_long = Reply("This model's maximum context length is 2000 tokens.", status=400)
    scripted.respond(lambda request: too_long if len(request.text) > 8000 else "ok")
    live = await play(chat_agent(), *["words " * 500] * 3)
    asked, again = len(scripted.requests), await play(chat_agent(), *["words " * 500] * 3)
    assert "context_reduced" in [it.type for it in again.events] == [it.type for it in live.events]
    assert len(scripted.requests) == asked


async def test_a_fallback_answers_while_recording_and_the_files_limits_hold_on_replay(path, scripted, team_file):
    price = {"input": 1, "output": 2}
    file = team_file(f"""
        models:
          default: {{name: a, base_url: "{scripted.url}", max_retries: 0, fallback: b, price: {price}}}
          b: {{name: b, base_url: "{scripted.url}", price: {price}}}
        limits: {{cost: 1}}
        agents: {{A: {{}}}}
    """)
    scripted.play(Reply("down", status=503), "Hello.")
    for _ in range(2):
        with Recording(path) as recording:
            result = await recording.load_team(file).run("Hi")
        assert (result.text, result.usage.cost, len(scripted.requests)) == ("Hello.", 20 / 1e6, 2)


@pytest.mark.parametrize("mode", ["never", False, None])
def test_an_unknown_mode_is_refused_and_does_not_record(path, mode):
    with pytest.raises(ConfigError, match="no mode of recording"):
        Recording(path, mode)


async def test_an_agent_and_its_team_may_both_be_attached(scripted, chat_agent, path):
    scripted.play("Once.")
    for _ in range(2):
        with Recording(path) as recording:
            team = recording.attach(Team(ParallelAgent(name="All", sub_agents=[recording.attach(chat_agent())])))
            assert (await team.run("Hi")).text == "Once."


@pytest.mark.parametrize(("script", "cause"), [(lambda request: 1 / 0, "ZeroDivisionError"), (print, "not NoneType")])
async def test_a_script_that_fails_says_why(scripted, chat_agent, script, cause):
    assert scripted.respond(script) is script
    with pytest.raises(ModelError, match=cause):
        await chat_agent().session().run("Hi")
