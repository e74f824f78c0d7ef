from kernel_app import events as ev
from kernel_app.cli.item_order import ItemOrder


def at(*items):
    return tuple(part for item in items for part in ("Each", f"branch:{item}"))


def reply(*items):
    return ev.AgentMessage("W", ".".join(map(str, items)), path=(*at(*items), "W"))


def end(*items):
    return ev.Progress("Each", "", path=at(*items))


def shown(*events):
    order = ItemOrder({})
    return [[it.text for it in order.after(event) if it.type == "message"] for event in events]


def test_an_item_is_shown_as_soon_as_those_before_it_have_ended():
    events = reply(3), end(3), reply(2), reply(1), end(1), reply(5), end(2), ev.RunEnded("cancelled")
    assert shown(*events) == [[], [], [], ["1"], ["2"], [], ["3"], ["5"]]


def test_a_map_in_an_item_that_is_held_keeps_its_own_order():
    assert shown(reply(2, 2), reply(2, 1), end(2, 1), end(1))[-1] == ["2.1", "2.2"]


def test_a_map_that_is_tried_again_starts_from_its_first_item():
    again = ev.Retried("Each", 1, "down", "", 0, path=("Each",))
    assert shown(end(1), end(2), again, reply(2), end(1)) == [[], [], [], [], ["2"]]
