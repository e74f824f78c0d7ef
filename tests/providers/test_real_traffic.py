"""What Anthropic and Google really sent, accepted and refused."""

import json

import pytest

from kernel_app import Call, Message, ModelError, ModelRequest, ToolSpec
from kernel_app.testing import Reply

pytest.importorskip("pydantic_ai", reason="needs the anthropic, google and bedrock extras")

pytestmark = pytest.mark.parametrize("provider", ["anthropic", "google"])
HI = ModelRequest([Message("user", "Hi")])


def rows(shared_data, file, provider):
    lines = (shared_data / "provider-replies" / file).read_text("utf-8").splitlines()
    found = [row for row in map(json.loads, lines) if row["api"] == provider]
    assert found
    return found


async def test_real_replies_are_read_and_their_signatures_go_back(shared_data, start, connect, provider):
    service = connect(server := start(provider, strict=False))
    for row in rows(shared_data, "replies.jsonl", provider):
        server.play(Reply(body=row["body"]), "Fine.")
        reply, expected = await service.complete(HI), row["expected"]
        assert reply.text.strip() == expected["text"]
        assert [[it.name, json.loads(it.arguments)] for it in reply.calls] == expected["calls"]
        assert [reply.input_tokens, reply.output_tokens] == expected["tokens"]
        results = [Message("tool", "3", answers=it) for it in reply.calls]
        await service.complete(ModelRequest([*HI.messages, Message("assistant", parts=reply.parts), *results]))
        # Google's SDK writes bytes in base64's other alphabet, which its API takes as well.
        back = json.dumps(server.requests[-1].body).replace("-", "+").replace("_", "/")
        assert all(signature in back for signature in expected["opaque"])


def turns(body):
    """A request's conversation as roles and parts, without what only the recording's own client adds."""
    return [
        (message["role"], [_essentials(part) for part in message.get("parts") or message["content"]])
        for message in body.get("contents") or body["messages"]
        if message["role"] != "system"
    ]


def _essentials(part):
    part = {key: it for key, it in part.items() if key not in ("cache_control", "thoughtSignature")}
    return part | {"content": [{"text": part["content"], "type": "text"}]} if type(part.get("content")) is str else part


def as_ours(body):
    made = {}
    for role, parts in turns(body):
        text = "".join(part.get("text", "") for part in parts)
        calls = [it.get("functionCall") or it for it in parts if "functionCall" in it or "input" in it]
        calls = [Call(it["id"], it["name"], json.dumps(it.get("args", it.get("input")))) for it in calls]
        made |= {it.id: it for it in calls}
        if text or calls:
            yield Message("user" if role == "user" else "assistant", text, calls=calls)
        for part in parts:
            if result := part.get("functionResponse"):
                yield Message("tool", result["response"]["return_value"], answers=made[result["id"]])
            elif "tool_use_id" in part:
                yield Message("tool", part["content"][0]["text"], answers=made[part["tool_use_id"]])


async def test_follow_ups_are_those_that_were_accepted_and_refusals_are_told(shared_data, start, connect, provider):
    service = connect(server := start(provider))
    for row in rows(shared_data, "requests.jsonl", provider):
        request = ModelRequest(list(as_ours(row["request"])), [ToolSpec("any", "", {})])
        if row["status"] == 200:
            server.play("Fine.")
            await service.complete(request)
        else:
            server.play(Reply(body=json.dumps(row["error"]), status=row["status"]))
            with pytest.raises(ModelError) as raised:
                await service.complete(request)
            assert (raised.value.code, raised.value.reason) == ("refused", row["error"]["error"]["message"])
        assert turns(server.requests[-1].body) == turns(row["request"])
