from kernel_app import Team


async def test_a_clients_instructions_and_history_pass_on_input(serve, scripted, chat_agent):
    scripted.play("ok")
    server = await serve(Team(chat_agent(), on_input=lambda text: text.replace("4111", "[card]")))
    history = [{"role": role, "content": f"{role} 4111"} for role in ("system", "user", "assistant", "user")]
    responses = server.openai().responses
    made = await responses.create(model="A", instructions="Her card is 4111", input=history)
    assert (await responses.retrieve(made.id)).instructions == "Her card is [card]"
    assert (scripted.requests[0].text.count("[card]"), "4111" in scripted.requests[0].text) == (5, False)
