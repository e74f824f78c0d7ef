import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel_app.models.think_tags import ThinkingHabit, ThinkSplitter


def split(pieces, habit=None, incomplete=False):
    splitter = ThinkSplitter(habit)
    shown = "".join(map(splitter.feed, pieces)) + splitter.end(incomplete=incomplete)
    return splitter.reasoning, splitter.text, shown


def chunkings(text):
    yield list(text)
    yield from ([text[:at], text[at:]] for at in range(len(text) + 1))


@pytest.mark.parametrize(
    ("written", "thought", "reply"),
    [
        ("<think>I may say APPROVED later</think>Make it shorter.", "I may say APPROVED later", "Make it shorter."),
        ("\n<think>\na < b\n</think>\n\n好", "a < b", "好"),
        ("<thinking>Hm.</thinking> Write `</think>`.", "Hm.", "Write `</think>`."),
        ("<think></think>", "", ""),
        ("<think>One.</think>\n<think>Two.</think> <b>Yes</b>", "One.\n\nTwo.", "<b>Yes</b>"),
        ("<think>Hm.</think> <thi", "Hm.", "<thi"),
        ("[THINK]Hm [1].[/THINK][1] Yes", "Hm [1].", "[1] Yes"),
        ("◁think▷Hm.◁/think▷Yes", "Hm.", "Yes"),
        ("<think>Never closed </thi", "Never closed </thi", ""),
    ],
)
def test_a_thought_is_never_shown_however_it_is_cut(written, thought, reply):
    assert {split(pieces) for pieces in chunkings(written)} == {(thought, reply, reply)}


@pytest.mark.parametrize(
    "written",
    [
        "Strip it with `text.split('</think>')`.",
        "```xml\n<a>\n</think>\n```\nDone.",
        '{"text": "a</think>b"}',
        "Models write <think>this</think> first.",
        "The tag </think> ends a thought.",
        "  <thin ice> and 1 < 2 </thi",
        "<",
        " ",
    ],
)
def test_a_reply_that_only_mentions_a_tag_stays_whole(written):
    assert {split(pieces) for pieces in chunkings(written)} == {("", written, written)}


@pytest.mark.parametrize("written", ["APPROVED? No.</think>B", "APPROVED? No.\n</think>\n\nB"])
def test_a_model_that_leaves_out_the_opening_tag_is_held_back_from_then_on(written):
    for pieces in chunkings(written):
        habit = ThinkingHabit("mine")
        assert split(pieces, habit)[:2] == ("APPROVED? No.", "B")
        assert split(pieces, habit) == ("APPROVED? No.", "B", "B")
    assert split(["Cut in mid-"], habit, incomplete=True) == ("Cut in mid-", "", "")
    assert split(["No thought."], habit) == ("", "No thought.", "No thought.")


def test_a_name_that_suggests_thinking_holds_text_back_until_it_proves_wrong():
    habit = ThinkingHabit("DeepSeek-R1-Distill")
    assert ThinkSplitter(habit).feed("Hm") == ""
    apart = ThinkSplitter(habit)
    apart.server_splits()
    assert apart.feed("Hello") == "Hello"
    assert split(["Plain."], habit) == ("", "Plain.", "Plain.")
    assert ThinkSplitter(habit).feed("Hello") == "Hello"


@settings(max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "</", "think>", "<", "`", " ", "\n", "a", "."]), max_size=9))
def test_the_outcome_does_not_depend_on_the_pieces(pieces):
    text = "".join(pieces)
    assert split(pieces)[:2] == split([text])[:2] == split(text)[:2]
    _, reply, shown = split(text, ThinkingHabit("qwq"))
    assert shown == reply
