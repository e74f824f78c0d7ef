import json
import subprocess
import sys
from pathlib import Path

import pytest

from kernel_app import Message, ModelRequest, ToolSpec
from kernel_app_plugins.local import LocalChatService

pytestmark = pytest.mark.real_model


def test_the_office_routes_both_requests_and_reports_exactly_the_calendar(tmp_path):
    requests = ["Write advertising copy for a phone", "What is on my schedule tomorrow?", "And on Friday?"]
    command = [Path(sys.executable).with_name("kernel-app"), "run", "office", "--model", "local", "--json", *requests]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    events = [json.loads(line) for line in done.stdout.splitlines()]
    replies, results = ([it for it in events if it["type"] == kind] for kind in ("message", "tool_result"))
    assert [it["agent"] for it in replies] == ["CopyWriterAgent", "OfficeSecretaryAgent", "OfficeSecretaryAgent"]
    assert [(it["function"], it["arguments"]["date"].lower()) for it in results] == [
        ("OfficePlugin.GetSchedule", "tomorrow"),
        ("OfficePlugin.GetSchedule", "friday"),
    ]
    days = [{event["summary"].lower() for event in it["result"]["events"]} for it in results]
    for reply, day in zip(replies[1:], days, strict=True):
        assert {title for title in set().union(*days) if title in reply["text"].lower()} == day


async def test_a_tool_on_offer_is_called_only_when_it_fits():
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools, service = [ToolSpec("Weather-Get", "Get the weather in a city.", city)], LocalChatService()
    try:
        called = await service.complete(ModelRequest([Message("user", "Is it raining in Oslo?")], tools))
        answered = await service.complete(ModelRequest([Message("user", "Write a haiku about cats.")], tools))
    finally:
        await service.aclose()
    assert [json.loads(call.arguments) for call in called.calls] == [{"city": "Oslo"}]
    assert answered.text and not answered.calls
