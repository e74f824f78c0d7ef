from kernel_app import events as ev
from kernel_app.cli.item_order import ItemOrder


def reply(item):
    return ev.AgentMessage("W", str(item), path=("Each", f"branch:{item}", "W"))


def test_an_item_is_shown_as_soon_as_those_before_it_have_ended_in_this_attempt_or_an_earlier_one():
    order = ItemOrder({}, earlier=[reply(1)])
    assert [[it.text for it in order.after(reply(n))] for n in (3, 2, 5)] == [[], ["2", "3"], []]
    assert [it.type for it in order.after(ev.RunEnded("awaiting_input"))] == ["message", "run_ended"]
