"""Retries, fallback, cost and filters: what goes around every model call."""

import json
from dataclasses import replace

import pytest

from kernel_app import (
    ChatCompletionAgent,
    ConfigError,
    Kernel,
    Limits,
    LoopAgent,
    ModelError,
    OpenAIChatService,
    SequentialAgent,
    Team,
    load_team,
)
from kernel_app.run import attempts
from kernel_app.testing import Reply


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(attempts, "_FIRST_WAIT", 0)


@pytest.fixture
def service(scripted):
    return lambda name="m", **options: OpenAIChatService(name, scripted.url, **{"max_retries": 0, **options})


def of_type(events, type):
    return [it for it in events if it.type == type]


@pytest.mark.parametrize(
    "broken", [Reply("Pay 10", drop=True), Reply("Pay 10", finish="error"), Reply("Pay 10", finish=None)]
)
async def test_a_reply_that_breaks_off_is_asked_for_again_and_replaced(scripted, service, broken):
    scripted.play(broken, "Pay 1000", "ok")
    first = ChatCompletionAgent(name="A", service=service(max_retries=1), output_key="order")
    session = SequentialAgent(sub_agents=[first, ChatCompletionAgent(name="B")]).session()
    result = await session.run("go")
    assert ([it.content for it in session.messages], result.state) == (["go", "Pay 1000", "ok"], {"order": "Pay 1000"})
    assert [(it.text, it.interrupted) for it in of_type(result.events, "message")][:2] == [
        ("Pay 10", True),
        ("Pay 1000", False),
    ]
    assert (scripted.requests[2].last, result.usage.model_calls) == ("go\n\n[A] said: Pay 1000", 3)


async def test_a_reply_that_keeps_breaking_off_fails_the_run(scripted, service):
    scripted.respond(lambda request: Reply("Pay 10", drop=True))
    with pytest.raises(ModelError) as failure:
        await ChatCompletionAgent(service=service(max_retries=2), output_key="order").session().run("go")
    assert (len(scripted.requests), failure.value.result.state, failure.value.result.incomplete) == (3, {}, True)


@pytest.fixture
def with_backup(scripted, team_file):
    text = """
        models:
          default: {name: main, base_url: URL, max_retries: 0, fallback: [second, third]}
          second: {name: second, base_url: "http://127.0.0.1:1/v1", max_retries: 0}
          third: {name: third, base_url: URL, price: {input: 3, output: 15}}
        agents: {A: {}}
    """
    return load_team(team_file(text.replace("URL", scripted.url)))


@pytest.mark.parametrize("outage", [Reply("down", status=503), Reply("slow", status=429), Reply("Hel", drop=True)])
async def test_an_outage_moves_to_the_next_model_which_streams_and_is_logged(scripted, with_backup, outage):
    scripted.play(outage, "Hello there")
    events = [it async for it in with_backup.session().stream("go")]
    calls = of_type(events, "model_call")
    assert [(it.model, it.outcome) for it in calls] == [("main", "failed"), ("second", "failed"), ("third", "complete")]
    assert [it.text for it in of_type(events, "text_delta")][-2:] == ["Hello", " there"]
    assert events[-1].usage.cost == pytest.approx((10 * 3 + 5 * 15) / 1e6)


@pytest.mark.parametrize("status", [400, 401])
async def test_a_fault_of_the_request_does_not_move_on(scripted, with_backup, status):
    scripted.play(Reply("no", status=status))
    with pytest.raises(ModelError):
        await with_backup.run("go")
    assert {it.body["model"] for it in scripted.requests} == {"main"}


def test_a_fallback_must_be_another_declared_model(team_file):
    with pytest.raises(ConfigError, match=r'team\.yaml:2: no other model "bakup"\. Did you mean "backup"'):
        load_team(team_file("models:\n  default: {name: a, fallback: bakup}\n  backup: b\nagents: {A: {}}"))


def using(**usage):
    return Reply(
        body=json.dumps({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}], "usage": usage})
    )


@pytest.mark.parametrize(
    ("name", "price", "cost"),
    [
        ("gpt-4o", None, (600 * 2.5 + 400 * 1.25 + 100 * 10) / 1e6),
        ("gpt-4o", {"input": 1, "output": 2}, (1000 * 1 + 100 * 2) / 1e6),
        ("mine", {"input": 1, "output": 2, "cached": 0}, (600 * 1 + 100 * 2) / 1e6),
        ("deepseek-r1", None, None),
    ],
)
async def test_usage_has_cached_and_reasoning_tokens_and_dollars(scripted, service, name, price, cost):
    details = {"prompt_tokens_details": {"cached_tokens": 400}, "completion_tokens_details": {"reasoning_tokens": 60}}
    scripted.play(using(prompt_tokens=1000, completion_tokens=100, **details))
    usage = (await ChatCompletionAgent(service=service(name, price=price)).session().run("go")).usage
    assert (usage.cached_tokens, usage.reasoning_tokens, usage.cost) == (400, 60, cost and pytest.approx(cost))


async def test_the_cost_of_a_run_is_unknown_if_that_of_any_call_is(scripted, service):
    scripted.play("a", "b")
    members = [ChatCompletionAgent(service=service(price=price)) for price in ({"input": 1, "output": 1}, None)]
    assert (await SequentialAgent(sub_agents=members).session().run("go")).usage.cost is None


@pytest.mark.parametrize("usage", [{"prompt_tokens": 1000, "completion_tokens": 0}, {}])
async def test_the_limit_of_cost_holds_also_where_no_usage_is_reported(scripted, service, usage):
    scripted.respond(lambda request: using(**usage))
    loop = LoopAgent(
        sub_agents=[ChatCompletionAgent(service=service(price={"input": 100, "output": 0}))], exit_loop=False
    )
    result = await Team(loop, limits=Limits(cost=0.25)).run("x" * 4000)
    assert (result.reason, result.detail, len(scripted.requests)) == (
        "budget",
        "the run reached its limit of cost: 0.25",
        3,
    )


async def test_a_limit_of_cost_with_no_price_is_refused_before_any_call(scripted, chat_agent):
    with pytest.raises(ConfigError, match='the price of model "scripted" is unknown'):
        await Team(chat_agent(), limits=Limits(cost=1)).run("go")
    assert scripted.requests == []


@pytest.mark.parametrize(
    ("choices", "pieces"), [([True], 2), ([True, True], 2), ([True, False], 1), ([False, True], 1)]
)
async def test_a_reply_is_streamed_if_every_filter_chooses_that(scripted, chat_agent, choices, pieces):
    kernel = Kernel()
    for choice in choices:

        async def read(context, next, choice=choice):
            context.stream = context.stream or choice
            await next(context)

        kernel.add_filter("model_call", read)
    scripted.play("Hello there")
    assert len(of_type([it async for it in chat_agent(kernel=kernel).session().stream("go")], "text_delta")) == pieces


async def test_a_filter_that_turns_to_another_model_is_logged_under_that(scripted, service, chat_agent):
    kernel = Kernel()

    @kernel.filter("model_call")
    async def fall_back(context, next):
        try:
            await next(context)
        except ModelError:
            context.service = service("other")
            await next(context)
        context.reply = replace(context.reply, text=context.reply.text.upper())

    scripted.play(Reply("down", status=503), "ok")
    result = await chat_agent(kernel=kernel).session().run("go")
    assert [(it.model, it.reply) for it in of_type(result.events, "model_call")] == [("scripted", ""), ("other", "OK")]


async def test_sessions_that_name_one_url_share_one_store(chat_agent, tmp_path):
    async with Team(chat_agent()) as team:
        assert len({id(team.session(store=f"sqlite:///{tmp_path}/s.db")._writer.store) for _ in range(60)}) == 1


@pytest.mark.parametrize(("key", "value"), [("max_retries", -1), ("timeout", 0), ("context", 0), ("context", "8k")])
def test_a_models_number_that_makes_no_sense_is_refused_at_its_line(team_file, key, value):
    with pytest.raises(ConfigError, match=rf"team\.yaml:4: {key}: "):
        load_team(team_file(f"models:\n  default:\n    name: m\n    {key}: {value}\nagents: {{A: {{}}}}"))


def test_a_models_numbers_may_come_from_the_environment(team_file):
    keys = "name: m, context: '${NO_SUCH:-8000}', max_retries: '${NO_SUCH:-1}'"
    model = load_team(team_file(f"models: {{default: {{{keys}}}}}\nagents: {{A: {{}}}}")).model()
    assert (model.context, model.max_retries) == (8000, 1)
