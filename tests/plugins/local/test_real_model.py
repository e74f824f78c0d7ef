import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kernel_app import Message, ModelRequest, ToolSpec
from kernel_app_plugins.local import LocalChatService

pytestmark = pytest.mark.real_model


@pytest.fixture
def run(tmp_path):
    """The replies and the results of a sample's conversation, with no key or flag."""

    def run(sample, *requests):
        command = [Path(sys.executable).with_name("kernel-app"), "run", sample, "--json", *requests]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        events = [json.loads(line) for line in done.stdout.splitlines()]
        return ([it for it in events if it["type"] == kind] for kind in ("message", "tool_result"))

    return run


def titles(*results):
    return {event["summary"].lower() for it in results for event in it["result"]["events"]}


def test_the_office_answers_follow_ups_from_the_calendar_and_the_clock(run):
    # The time comes last, so that the turns before it are the same from minute to minute.
    requests = "Any meetings for me on Monday?", "Thanks!", "What about Tuesday and Wednesday?", "What time is it?"
    replies, results = run("office", *requests)
    monday, thanks, later, time = (it["text"].lower() for it in replies)
    days = {it["arguments"]["date"].lower(): titles(it) for it in results if it["function"].endswith("GetSchedule")}
    assert list(days) == ["monday", "tuesday", "wednesday"]
    for reply, expected in ((monday, days["monday"]), (thanks, set()), (later, days["tuesday"] | days["wednesday"])):
        assert {title for found in days.values() for title in found if title in reply} == expected
    assert any(it["result"]["datetime"][13:16] in time for it in results if it["function"].endswith("Now"))


def test_the_chinese_office_writes_copy_and_gives_the_real_schedule(run):
    (copy, schedule), (day,) = run("office_zh", "幫我們的新手機寫一段廣告文案。", "星期二有什麼行程？")
    assert (copy["agent"], schedule["agent"]) == ("CopyWriterAgent", "OfficeSecretaryAgent")
    assert all(re.search("[\u4e00-\u9fff]", it["text"]) for it in (copy, schedule))
    assert not re.search("[们这时间会议个为机]", copy["text"] + schedule["text"])
    assert all(event["start"][11:16].lstrip("0") in schedule["text"] for event in day["result"]["events"])


def test_the_japanese_consultants_route_and_answer_in_japanese(run):
    (reply,), _ = run("consult_ja", "フランスの首都はどこですか？")
    assert reply["agent"] == "Generalist" and "パリ" in reply["text"]


async def test_a_function_is_called_as_often_as_it_fits():
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools, service = [ToolSpec("Weather-Get", "Get the weather in a city.", city)], LocalChatService()
    try:
        called = await service.complete(ModelRequest([Message("user", "What is the weather in Oslo and Rome?")], tools))
        answered = await service.complete(ModelRequest([Message("user", "Tell me a joke.")], tools))
    finally:
        await service.aclose()
    assert [json.loads(call.arguments) for call in called.calls] == [{"city": "Oslo"}, {"city": "Rome"}]
    assert answered.text and not answered.calls
