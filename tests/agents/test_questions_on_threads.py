import pytest

from kernel_app import AgentGroupChat, ConfigError, HumanAgent, ParallelAgent
from kernel_app.testing import call
from kernel_app_strategies import SequentialSelectionStrategy

ASK = call("ask_user", question="Which order?")


async def said(thread):
    return [(it.role.value, it.content) async for it in thread.get_messages() if it.content]


async def test_a_question_is_the_response_and_the_threads_next_message_answers_it(scripted, chat_agent):
    scripted.play(ASK, "Found it.", "Welcome.", "Noted.")
    clerk = chat_agent(ask_user=True)
    asked = await clerk.get_response("Refund me")
    assert (asked.message.content, asked.message.name) == ("Which order?", "A")
    assert str(await clerk.get_response("A1", thread=asked.thread)) == "Found it."
    assert (scripted.requests[1].after_result, scripted.requests[1].last) == (True, "A1")
    await clerk.get_response("Thanks", thread=asked.thread)
    texts = [text for _, text in await said(asked.thread)]
    assert texts == ["Refund me", "Which order?", "A1", "Found it.", "Thanks", "Welcome."]
    await chat_agent("B").get_response("And you?", thread=asked.thread)
    assert scripted.requests[-1].text.count("Which order?") == 1


async def test_several_questions_are_streamed_one_at_a_time_and_a_wrong_answer_is_asked_for_again():
    people = [HumanAgent(name="Ann", question="Tea?", choices=["yes"]), HumanAgent(name="Bob", question="Milk?")]
    panel, thread, heard = ParallelAgent(name="P", sub_agents=people), None, []
    for message in ("go", "what", "yes", "no"):
        items = [it async for it in panel.invoke_stream(message, thread=thread)]
        thread = items[-1].thread
        heard.append([str(it) for it in items])
    assert heard == [["Tea? (yes)"], ["That is not one of the choices. Tea? (yes)"], ["yes", "Milk?"], ["no"]]


async def test_a_question_is_given_up_once_another_agent_has_spoken_on_the_thread(scripted, chat_agent):
    scripted.play(ASK, "Hello.", "Afresh.")
    clerk = chat_agent(ask_user=True)
    thread = (await clerk.get_response("Refund me")).thread
    await chat_agent("B").get_response("Hi, B", thread=thread)
    assert str(await clerk.get_response("Something else", thread=thread)) == "Afresh."
    assert not scripted.requests[-1].after_result


async def test_a_group_chats_own_history_waits_for_its_human(scripted, chat_agent):
    scripted.play("A draft.")
    members = [chat_agent(), HumanAgent(name="Editor", question="Good?")]
    chat = AgentGroupChat(members, selection_strategy=SequentialSelectionStrategy(), max_iterations=2)
    await chat.add_chat_message("Write")
    assert ([it.content async for it in chat.invoke()], chat.is_complete) == (["A draft.", "Good?"], False)
    with pytest.raises(ConfigError, match="waits for an answer"):
        await anext(chat.invoke())
    await chat.add_chat_message("Yes")
    assert [(it.name, it.content) async for it in chat.invoke()] == [("Editor", "Yes")]
