from kernel_app import LoopAgent
from kernel_app import events as ev
from kernel_app.cli.item_order import ItemOrder


def reply(item):
    return ev.AgentMessage("W", str(item), path=("Each", f"branch:{item}", "W"))


def test_an_item_is_shown_as_soon_as_those_before_it_have_ended_in_this_attempt_or_an_earlier_one():
    order = ItemOrder({}, earlier=[reply(1)])
    assert [[it.text for it in order.after(reply(n))] for n in (3, 2, 5)] == [[], ["2", "3"], []]
    assert [it.type for it in order.after(ev.RunEnded("awaiting_input"))] == ["message", "run_ended"]


def test_an_item_that_is_a_loop_ends_with_its_verdict_and_not_with_a_reply(chat_agent):
    order = ItemOrder({"L": LoopAgent(name="L", sub_agents=[chat_agent("W")])})
    first, second = (("Each", f"branch:{n}", "L", "pass:1") for n in (1, 2))
    events = [
        *(ev.AgentMessage("W", "", path=(*it, "W")) for it in (second, first)),
        ev.Judged("L", True, "state", path=first),
    ]
    assert [[*order.after(it)] for it in events] == [[], [events[1]], [events[2], events[0]]]
