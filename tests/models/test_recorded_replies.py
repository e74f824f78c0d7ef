"""What real servers sent, accepted and refused, replayed through a loopback server."""

import json

import pytest

from kernel_app import Call, Message, ModelError, ToolSpec
from kernel_app.testing import Reply


@pytest.fixture
def rows(shared_data, api):
    def read(name):
        lines = (shared_data / "provider-replies" / f"{name}.jsonl").read_text("utf-8").split("\n")
        return [row for row in map(json.loads, filter(None, lines)) if row["api"] == api]

    return read


async def test_each_reply_gives_its_text_calls_tokens_and_opaque_data(scripted, ask, api, rows):
    scripted.strict, service = False, scripted.service(api=api)
    for row in rows("replies"):
        expected = row["expected"]
        scripted.play(Reply(body=row["body"]))
        if expected["failed"]:
            with pytest.raises(ModelError):
                await ask(service)
            assert ask.shown == expected["text"], row["source"]
            continue
        reply = await ask(service)
        if expected["text"].startswith("<think>"):  # A thought that max_tokens cut off, which the data counts as text.
            assert reply.incomplete and reply.reasoning == expected["text"].removeprefix("<think>").strip()
            expected["text"] = ""
        assert reply.text.strip() == ask.shown.strip() == expected["text"], row["source"]
        assert [[it.name, json.loads(it.arguments)] for it in reply.calls] == expected["calls"], row["source"]
        assert [reply.input_tokens, reply.output_tokens] == expected["tokens"], row["source"]
        scripted.play("ok")
        await ask(
            service,
            "go",
            Message("assistant", parts=reply.parts),
            *(Message("tool", "3", answers=it) for it in reply.calls),
        )
        assert all(it in json.dumps(scripted.requests[-1].body) for it in expected["opaque"]), row["source"]


def entries(body):
    """What each message or item says, without the fields that are empty or that a server does without."""

    def bare(value):
        if isinstance(value, dict):
            return {name: bare(it) for name, it in value.items() if it and name != "index"}
        return [bare(it) for it in value] if isinstance(value, list) else value

    found = [bare(it) for it in body.get("messages") or body["input"]]
    found = [it | {"id": None} if it.get("type") == "function_call" else it for it in found]
    return [it for it in found if it != {"role": "assistant"}]


async def test_a_follow_up_request_has_the_shape_of_the_accepted_one(scripted, ask, api, rows):
    """The model's side of each accepted request is played as replies, so it has to come back as it was."""
    scripted.strict, service = False, scripted.service(api=api)
    for row in [it for it in rows("requests") if it["status"] == 200]:
        accepted, history, output = row["request"], [], []
        for entry in accepted.get("messages") or accepted["input"]:
            if entry.get("role") == "assistant" or entry.get("type") in ("reasoning", "function_call"):
                output.append(entry)
                continue
            if output:
                scripted.play(Reply(body=json.dumps(as_response(output, api))))
                history.append(Message("assistant", parts=(await ask(service)).parts))
                output = []
            if id := entry.get("tool_call_id") or entry.get("call_id"):
                history.append(Message("tool", entry.get("content") or entry["output"], answers=Call(id, "", "")))
            else:
                history.append(Message(entry["role"], entry["content"]))
        offered = [it.get("function", it) for it in accepted.get("tools", ())]
        scripted.play("ok")
        await ask(
            service, *history, tools=[ToolSpec(it["name"], it["description"], it["parameters"]) for it in offered]
        )
        sent = scripted.requests[-1].body
        assert entries(sent) == entries(accepted), row["source"]
        assert [{*it} for it in sent.get("tools", ())] == [{"type", *it} for it in accepted.get("tools", ())]


def as_response(output, api):
    if api == "chat":
        return {"choices": [{"message": output[0], "finish_reason": "stop"}]}
    return {"status": "completed", "output": [it for it in output if "type" in it]}


async def test_each_refusal_is_the_right_kind_of_error(scripted, ask, api, rows):
    service = scripted.service(api=api)
    for row in [it for it in rows("requests") if it["status"] != 200]:
        body = row["error"] if isinstance(row["error"], str) else json.dumps(row["error"])
        scripted.play(Reply(status=row["status"], body=body))
        with pytest.raises(ModelError) as failure:
            await ask(service)
        code = {400: "invalid_call" if "tool_use_failed" in body else "refused", 429: "rate_limited"}
        assert (failure.value.status, failure.value.code) == (row["status"], code.get(row["status"], "model_failed"))
        assert failure.value.reason.startswith(json.loads(body)["error"]["message"]) and not failure.value.retry
