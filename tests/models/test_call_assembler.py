import pytest

from kernel_app.models.call_assembler import CallAssembler

A, B = '{"to": "a"}', '{"to": "b"}'
ONCE = {
    "whole again": [(0, "c", "send", A), (0, "c", "send", A)],
    "whole again, respaced, with no index": [(0, "c", "send", A), (None, "c", "send", '{"to":"a"}')],
    "whole again at the next index": [(0, "c", "send", A), (1, "c", "send", A)],
    "pieces, then whole": [(0, "c", "send", A[:4]), (0, None, None, A[4:]), (0, "c", "send", A)],
    "pieces, then whole with no name": [(0, "c", "send", A[:4]), (0, None, None, A[4:]), (0, None, None, A)],
    "braces first": [(0, "c", "send", "{}"), (0, None, None, A[:4]), (0, None, None, A[4:])],
    "braces first, name repeated": [(0, "c", "send", {}), (0, "c", "send", A[:4]), (0, "c", "send", A[4:])],
    "braces last": [(0, "c", "send", A), (0, None, None, "{}")],
    "braces last, name repeated": [(0, "c", "send", A), (0, "c", "send", "{}")],
    "growing": [(0, "c", "send", A[:2]), (0, None, None, A[:7]), (0, None, None, A)],
    "growing, name repeated": [(0, "c", "send", A[:2]), (0, "c", "send", A[:7]), (0, "c", "send", A)],
    "name in two": [(0, "c", "se", ""), (0, None, "nd", None), (0, None, None, A)],
    "name growing": [(0, "c", "se", ""), (0, "c", "send", A)],
    "id late": [(0, None, "send", ""), (0, "c", None, A)],
}


def assembled(fragments, offered=()):
    assembler = CallAssembler(offered)
    for fragment in fragments:
        assembler.add(*fragment)
    return [(call.id, call.name, call.arguments.replace(" ", "")) for call in assembler.calls()]


@pytest.mark.parametrize("offered", [(), ("send",)])
@pytest.mark.parametrize("fragments", ONCE.values(), ids=ONCE)
def test_a_call_comes_out_once_with_its_arguments(fragments, offered):
    assert assembled(fragments, offered) == [("c", "send", '{"to":"a"}')]


@pytest.mark.parametrize(
    "fragments",
    [
        [(0, "c", "send", A), (1, "d", "send", A)],
        [(0, "c", "send", A), (0, "d", "send", A)],
        [(0, "c", "send", A), (0, "c", "send", B)],
        [(0, "c", "send", "{}"), (1, "c", "send", B)],
        [(0, "c", "ping", ""), (0, "d", "ping", "")],
        [(0, None, "ping", ""), (0, None, "send", B)],
    ],
)
def test_two_calls_stay_two(fragments):
    expected = [(id or "", name, arguments.replace(" ", "")) for _, id, name, arguments in fragments]
    assert assembled(fragments, ("ping", "send")) == expected


@pytest.mark.parametrize("name", [None, "send"])
def test_empty_braces_do_not_stand_in_for_arguments_that_were_cut_off(name):
    assert assembled([(0, "c", "send", "{}"), (0, "c", name, '{"to')]) == [("c", "send", '{"to')]


def test_arguments_that_contradict_each_other_are_not_guessed_at():
    assert assembled([(0, "c", "send", A), (0, None, None, B)]) == [("c", "send", '{"to":"a"}{"to":"b"}')]
