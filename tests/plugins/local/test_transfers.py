from kernel_app import ChatCompletionAgent
from kernel_app.testing import call
from kernel_app_plugins.local.transfers import without_bounce


def test_an_expert_may_hand_back_a_follow_up_but_not_what_it_was_just_handed(scripted):
    expert = ChatCompletionAgent(name="Expert", service=scripted.service())
    desk = ChatCompletionAgent(name="Desk", service=scripted.service(), sub_agents=[expert], sticky=True)
    offered = []

    @desk.kernel.filter("model_call")
    async def watch(context, next):
        offered.append(bool(without_bounce(context.request).tools))
        await next(context)

    down, back = (call("transfer_to_agent", agent_name=name) for name in ("Expert", "Desk"))
    scripted.play(down, "144.", back, down, "72.")
    session = desk.session()
    session.run_sync("What is 12 times 12?")
    session.run_sync("And half of that?")
    assert offered == [True, False, True, True, False]
