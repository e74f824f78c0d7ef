"""A run that stops to ask a person."""

import asyncio
from datetime import date

import pytest
from pydantic import BaseModel, Field

from kernel_app import (
    AgentError,
    AgentGroupChat,
    ConfigError,
    Decision,
    HumanAgent,
    Kernel,
    Limits,
    LoopAgent,
    ParallelAgent,
    ResumeError,
    RoundRobin,
    Run,
    SequentialAgent,
    Team,
    Until,
    agent,
    tool,
)
from kernel_app.testing import call, calls
from kernel_app_strategies import Answered, Moderator


def asking(name="Asker", question="Which?", **form):
    async def speak(run):
        return repr(await run.ask_user(question, **form))

    return agent(speak, name=name)


def user_side(request):
    return "\n".join(it["content"] for it in request.messages if it["role"] == "user")


async def test_a_model_asks_and_the_next_message_answers_it_after_a_restart(scripted, chat_agent, list_store):
    team, store = (
        Team(SequentialAgent(sub_agents=[chat_agent("Clerk", ask_user=True), chat_agent("Next")])),
        list_store(),
    )
    scripted.play(call("ask_user", question="Which order?"), "Found it.", "Noted.")
    paused = await team.session("s", store=store).run("Refund me")
    assert (paused.reason, paused.text) == ("awaiting_input", "Which order?")
    assert [(it.agent, it.question) for it in paused.questions] == [("Clerk", "Which order?")]

    result = await (session := team.session("s", store=store)).run("Number 42")
    assert (result.reason, result.run_id, len(scripted.requests)) == ("completed", paused.run_id, 3)
    assert (scripted.requests[1].last, user_side(scripted.requests[1])) == ("Number 42", "Refund me")
    assert "[Clerk] said: Which order?\n\n[User] said: Number 42" in user_side(scripted.requests[2])
    assert [it.content for it in session.messages] == ["Refund me", "Which order?", "Number 42", "Found it.", "Noted."]


async def test_a_question_from_deep_in_a_call_is_seen_by_the_agents_that_follow(scripted, chat_agent):
    boss = chat_agent("Boss", tools=[chat_agent("Helper", ask_user=True)])
    session = SequentialAgent(sub_agents=[boss, chat_agent("Next")]).session()
    scripted.play(
        call("Helper", request="Look"), call("ask_user", question="Which city?"), "Done.", "Good.", "Bye.", "1", "2"
    )
    await session.run("go")
    await session.run("Oslo")
    await session.run("again")
    assert ["[User] said: Oslo" in user_side(it) for it in scripted.requests[3:]] == [True] * 4
    assert scripted.requests[5].messages[: len(scripted.requests[3].messages)] == scripted.requests[3].messages


async def test_a_function_goes_on_after_its_questions_and_does_each_thing_once(scripted, chat_agent, effects):
    async def book(run: Run) -> str:
        run.state["asked"] = run.state.get("asked", 0) + 1
        await run.once(effects.append, "held")
        seats = await run.ask_user("How many?", schema=int)
        side = await run.ask_user("Where?", choices=["Aisle", "Window"])
        effects.append((seats, side))
        return "booked"

    scripted.play(call("book"), "Done.")
    session = chat_agent(plugins=[book]).session()
    assert [(await session.run(it)).text for it in ("go", "２", " window.")] == [
        "How many?",
        "Where? (Aisle / Window)",
        "Done.",
    ]
    assert (effects, session.state) == (["held", (2, "Window")], {"asked": 1})


async def test_a_function_that_crashed_after_its_answer_is_not_run_again(scripted, chat_agent, list_store, effects):
    async def pay(run: Run) -> None:
        effects.append(await run.ask_user("How much?"))

    scripted.play(call("pay"), "Paid.", "Unknown.")
    session = (clerk := chat_agent(plugins=[pay])).session("s", store=(store := list_store()))
    await session.run("go")
    await session.run("5")
    await clerk.session("s", store=store.crashed_after(lambda it: it["type"] == "input_accepted")).resume()
    assert (effects, "outcome is unknown" in scripted.requests[-1].last) == (["5"], True)


class Address(BaseModel):
    street: str
    number: int = Field(gt=0)


@pytest.mark.parametrize(
    ("form", "wrong", "right", "value"),
    [
        ({"choices": ["red", "blue"]}, "2", "BLUE", "blue"),
        ({"choices": ["a", "A"]}, "Ａ", "A", "A"),
        ({"schema": int}, "many", "12", 12),
        ({"schema": float}, "1,000", "1000.5", 1000.5),
        ({"schema": bool}, "perhaps", "はい", True),
        ({"schema": bool}, "是不是", "不要。", False),
        ({"choices": ["yes", "no"]}, "たぶん", "いいえ", "no"),
        ({"choices": ["yes", "ok", "no"]}, "nope?", "OK", "ok"),
        ({"schema": int}, "true", "１２。", 12),
        ({"schema": date}, "明天", "２０２７-０３-０１", date(2027, 3, 1)),
        ({"schema": date}, "soon", "2027-03-01", date(2027, 3, 1)),
        ({"schema": {"type": "string", "minLength": 3}}, "7", "007", "007"),
        ({"schema": {"type": "integer", "maximum": 5}}, "6", "5", 5),
        ({"schema": {"properties": {"ok": {"type": "boolean"}}, "type": "object"}}, "hm", "no", {"ok": False}),
        (
            {"schema": Address},
            '{"street": "A", "number": 0}',
            '{street: "A", number: 3}',
            Address(street="A", number=3),
        ),
    ],
)
async def test_a_wrong_answer_is_asked_for_again(form, wrong, right, value):
    session = asking(**form).session()
    [first] = (await session.run("go")).questions
    [again] = (await session.run(wrong)).questions
    assert (again.id, bool(first.problem), bool(again.problem)) == (first.id, False, True)
    assert (await session.run(right)).text == repr(value)
    assert wrong not in [it.content for it in session.messages]


async def test_several_branches_wait_at_once_and_each_is_answered_by_its_id():
    session = ParallelAgent(sub_agents=[asking(name) for name in "ABC"]).session()
    a, _, c = sorted((await session.run("go")).questions, key=lambda it: it.agent)
    assert len((await session.answer(c.id, "c", by="sue")).questions) == 2
    with pytest.raises(ResumeError, match="no waiting question"):
        await session.answer(c.id, "twice")
    await session.answer(a.id, "a")
    result = await session.run("b")
    assert [(it.name, it.content) for it in result.messages] == [("A", "'a'"), ("B", "'b'"), ("C", "'c'")]
    assert [it.by for it in result.events if it.type == "input_given"] == ["sue", "", ""]


async def test_questions_pass_through_gather():
    @agent
    async def both(run):
        return await asyncio.gather(run.ask_user("One?"), run.ask_user("Two?"))

    session = both.session()
    await session.answer((await session.run("go")).questions[1].id, "2")
    assert (await session.run("1")).text == '["1","2"]'


async def test_an_answer_leaves_a_call_waiting_and_an_approval_a_question(scripted, publisher, effects):
    scripted.play(call("publish"), "Published.")
    session = ParallelAgent(sub_agents=[publisher, asking()]).session()
    assert (await session.run("go")).reason == "awaiting_input"
    answered = await session.run("this")
    assert (answered.reason, answered.dropped, effects) == ("awaiting_approval", [], [])
    assert ((await session.approve()).reason, effects) == ("completed", ["publish"])


async def test_a_human_member_speaks_under_their_name(scripted, chat_agent):
    scripted.play("Draft one", "Draft two")
    chat = AgentGroupChat(
        [chat_agent("Writer"), HumanAgent(name="Editor")], selection_strategy=RoundRobin(), max_iterations=3
    )
    assert (await (session := chat.session()).run("Write")).text == "Editor, it is your turn."
    assert [it.name for it in (await session.run("Shorter")).messages] == ["Writer", "Editor", "Writer"]
    assert user_side(scripted.requests[1]) == "Write\n[Editor] said: Shorter"


async def test_a_humans_answer_can_end_a_loop(scripted, chat_agent):
    scripted.play("One", "Two")
    editor = HumanAgent(name="Editor", question="Is {draft} good?", choices=["yes", "no"], output_key="good")
    session = LoopAgent(sub_agents=[chat_agent(output_key="draft"), editor], until=Until(state="good")).session()
    assert [(await session.run(it)).text for it in ("go", "No")] == [
        "Is One good? (yes / no)",
        "Is Two good? (yes / no)",
    ]
    assert (await session.run("Yes")).reason == "completed"


async def test_waiting_does_not_count_toward_the_limits(scripted, chat_agent):
    scripted.play(call("ask_user", question="Which?"), "Done.")
    session = Team(chat_agent(ask_user=True), limits=Limits(model_calls=2, seconds=0.5)).session()
    await session.run("go")
    await asyncio.sleep(0.6)
    assert (await session.run("this")).reason == "completed"


async def test_after_a_dismissal_the_next_message_is_a_new_request(scripted, chat_agent):
    scripted.play(call("ask_user", question="Which?"), "Noon.")
    await (session := chat_agent(ask_user=True).session()).run("Refund me")
    await session.dismiss()
    assert (await session.run("The time?")).text == "Noon."
    assert [it["content"] for it in scripted.requests[1].messages if it["role"] == "tool"] == [
        "Error: Stopped at its question, which the user did not answer."
    ]


async def test_a_submitted_answer_is_taken_by_whoever_resumes(list_store):
    team, store = Team(asking(), on_input=str.upper), list_store()
    paused = await team.session("s", store=store).run("go")
    assert await team.session("s", store=store).submit("quiet") == paused.run_id
    assert (await team.session("s", store=store).resume(run_id=paused.run_id)).text == "'QUIET'"
    assert "quiet" not in repr(store.events)


async def test_going_on_can_be_streamed(scripted, publisher):
    scripted.play(call("publish"), "It is out.")
    await (session := SequentialAgent(sub_agents=[asking(), publisher]).session()).run("go")
    assert [it.type async for it in session.stream("this")][:2] == ["input_given", "input_accepted"]
    events = [it async for it in session.stream_resume(await session.decide(Decision(True)))]
    assert ("".join(it.text for it in events if it.type == "text_delta"), events[-1].reason) == (
        "It is out.",
        "completed",
    )


async def test_two_questions_in_one_reply_get_their_own_answers(scripted, chat_agent):
    scripted.play(calls(call("ask_user", question="Name?"), call("ask_user", question="Age?")), "Thanks.")
    session = chat_agent(ask_user=True).session()
    assert [(await session.run(it)).text for it in ("go", "Ann", "40")] == ["Name?", "Age?", "Thanks."]
    assert [it["content"] for it in scripted.requests[1].messages[-2:]] == ["Ann", "40"]


@pytest.mark.parametrize("form", [{"question": " "}, {"choices": "ab"}, {"choices": ["a"], "schema": int}])
async def test_a_question_that_cannot_be_answered_is_refused(form):
    with pytest.raises(ConfigError, match="question"):
        await asking(**form).session().run("go")


async def test_progress_is_its_own_event_and_is_not_stored(scripted, chat_agent):
    @tool
    def blocking(run: Run) -> None:
        run.progress("half", 0.5)

    async def showing(run: Run) -> None:
        await run.show("reading")

    scripted.play(call("blocking"), call("showing"), "Done.")
    session = chat_agent(plugins=[blocking, showing]).session()
    events = [it async for it in session.stream("go")]
    made = [it.id for it in events if it.type == "tool_call"]
    assert [(it.text, it.fraction, it.id) for it in events if it.type == "progress"] == [
        ("half", 0.5, made[0]),
        ("reading", None, made[1]),
    ]
    assert "".join(it.text for it in events if it.type == "text_delta") == "Done."
    assert "progress" not in [it.type for it in session.events]


async def test_a_question_that_the_code_gave_up_does_not_take_the_next_message(scripted, publisher):
    async def boss(run):
        question = asyncio.create_task(run.ask_user("Still there?"))
        await run.once(asyncio.sleep, 0.01)
        question.cancel()
        await asyncio.wait([question])
        await run.delegate(publisher)

    scripted.play(call("publish"), "Out.")
    paused = await (session := agent(boss, sub_agents=[publisher]).session()).run("go")
    assert (paused.reason, session.questions) == ("awaiting_approval", [])
    assert (await session.approve()).text == "Out."


async def test_a_failed_branch_lets_a_sibling_wait_and_finish():
    @agent
    async def broken(run):
        raise ValueError

    session = ParallelAgent(sub_agents=[broken, asking()]).session()
    assert (await session.run("go")).reason == "awaiting_input"
    with pytest.raises(AgentError, match='branch "broken"') as failed:
        await session.run("this")
    assert failed.value.result.text == "'this'"


async def test_code_starts_again_only_for_its_own_answer(scripted, chat_agent, effects):
    async def look(run: Run) -> str:
        effects.append(run.agent.name)
        return await run.ask_user("Which?")

    scripted.play(call("look"), "Done.")
    session = ParallelAgent(
        sub_agents=[agent(look, name="A"), agent(look, name="B"), chat_agent("C", plugins=[look])]
    ).session()
    for question in (await session.run("go")).questions:
        result = await session.answer(question.id, "this")
    assert (result.reason, sorted(effects)) == ("completed", list("AABBCC"))


@pytest.mark.parametrize(("agents", "text"), [([], "Refunded."), (["Customer"], "Order 7")])
async def test_a_persons_words_answer_the_request_only_if_the_team_says_so(scripted, chat_agent, agents, text):
    scripted.respond(lambda it: "Refunded.")
    members = [HumanAgent(name="Customer"), chat_agent()]
    await (session := AgentGroupChat(members, termination_strategy=Answered(agents=agents)).session()).run("Refund")
    assert (await session.run("Order 7")).text == text


async def test_a_moderator_cannot_end_a_chat_in_which_only_a_person_has_spoken(scripted, chat_agent):
    scripted.play("Customer", "Clerk", "Refunded.", "DONE")
    members = [HumanAgent(name="Customer"), chat_agent("Clerk")]
    session = AgentGroupChat(
        members, selection_strategy=Moderator(kernel=Kernel(services=[scripted.service()]))
    ).session()
    await session.run("Refund")
    assert (await session.run("Order 7")).text == "Refunded."
    assert ["DONE" in it.choices for it in scripted.requests if it.choices] == [False, False, True]


@pytest.mark.parametrize("until", [{}, {"equals": True}, {"equals": "yes"}])
@pytest.mark.parametrize(("no", "yes"), [("いいえ", "はい。"), ("不是", "是"), ("Ｎｏ", "Yes!")])
async def test_a_condition_reads_a_yes_or_a_no_as_a_question_does(until, no, yes):
    loop = LoopAgent(sub_agents=[HumanAgent(name="Editor", output_key="ok")], until=Until(state="ok", **until))
    session = loop.session()
    assert [(await session.run(it)).reason for it in ("go", no, yes)] == ["awaiting_input"] * 2 + ["completed"]
