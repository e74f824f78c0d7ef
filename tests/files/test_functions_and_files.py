import base64
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import BaseModel, Field
from semantic_kernel.contents import ChatMessageContent, ImageContent, TextContent
from semantic_kernel.contents.binary_content import BinaryContent
from semantic_kernel.functions import kernel_function

from kernel_app import File, Kernel, Run, Team, agent, tool
from kernel_app.testing import Reply, call, calls


def results(result):
    return [it for it in result.events if it.type == "tool_result"]


class Report(BaseModel):
    rows: int
    chart: File
    secret: str = Field("hidden", exclude=True)


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda data: File("chart.png", data), ""),
        (lambda data: data, ""),
        (lambda data: ImageContent(data=data, mime_type="image/png", data_format="base64"), ""),
        (lambda data: ImageContent(data_uri=File("", data).url), ""),
        (lambda data: BinaryContent(data=data), ""),
        (lambda data: ["Here.", File("chart.png", data)], "Here."),
        (lambda data: ({"rows": 3}, data), {"rows": 3}),
        (lambda data: [TextContent(text="Here."), ImageContent(data=data)], "Here."),
        (lambda data: ChatMessageContent("assistant", items=[TextContent(text="Hi"), ImageContent(data=data)]), "Hi"),
        (lambda data: {"a": [{"chart": File("chart.png", data)}]}, {"a": [{"chart": "chart.png"}]}),
        (lambda data: Report(rows=3, chart=File("chart.png", data)), {"rows": 3, "chart": "chart.png"}),
    ],
)
async def test_what_a_function_returns_becomes_a_file(scripted, chat_agent, png, make, told):
    def draw():
        return make(png)

    scripted.play(call("draw"), "Done.")
    result = await chat_agent(tools=[draw]).session().run("Draw.")
    [file], [logged] = result.files, results(result)
    assert (file.data, file.media_type, logged.result) == (png, "image/png", told)
    assert base64.b64encode(png).decode() not in str([it.to_dict() for it in result.events])
    assert f"[File: {file.name} (image/png" in scripted.requests[1].last and scripted.requests[1].after_result


async def test_on_chat_completions_an_image_follows_the_result_if_the_model_reads_results(scripted, chat_agent, png):
    scripted.play(call("draw"), "Done.", "Welcome.")
    service = scripted.service(reads=["image", "results"])
    session = chat_agent(tools=[tool(name="draw")(lambda: png)], service=service).session()
    await session.run("Draw.")
    await session.run("Thanks.")
    assert scripted.requests[1].last[1] == {"type": "image_url", "image_url": {"url": File("", png).url}}
    assert scripted.requests[2].messages[:-2] == scripted.requests[1].messages


async def test_on_responses_an_image_stands_in_the_result(scripted, chat_agent, png):
    scripted.play(call("draw"), "Done.")
    draw = tool(name="draw")(lambda: png)
    await chat_agent(tools=[draw], service=scripted.service(api="responses")).session().run("Draw.")
    assert [it["type"] for it in scripted.requests[1].body["input"][-1]["output"]] == ["input_text", "input_image"]


async def test_a_model_that_refuses_a_returned_image_is_told_its_name_from_then_on(scripted, chat_agent, png):
    def answer(request):
        if "input_image" in str(request.body):
            return Reply("image input is not supported", status=400)
        return "Done." if "chart.png" in request.text else call("draw")

    scripted.respond(answer)
    draw = tool(name="draw")(lambda: File("chart.png", png))
    session = chat_agent(tools=[draw], service=scripted.service(api="responses")).session()
    result = await session.run("Draw.")
    assert (result.text, result.files) == ("Done.", [File("chart.png", png)])
    assert (await session.run("Thanks.")).usage.model_calls == 1


async def test_a_large_file_is_worked_on_without_passing_through_the_model(scripted, chat_agent):
    def count(table: Annotated[File, "A CSV."]) -> int:
        return table.text.count("\n")

    scripted.play(call("count", table="big.csv"), "Done.")
    result = await chat_agent(tools=[count]).session().run("Count.", files=[File("big.csv", b"1,2,3\n" * 500_000)])
    assert results(result)[0].result == 500_000
    first = scripted.requests[0]
    assert len(first.text) < 21_000 and "1,2,3\n[Only the start of big.csv" in first.text
    assert first.body["tools"][0]["function"]["parameters"]["properties"]["table"]["type"] == "string"
    assert result.files == []


@dataclass
class Job:
    source: File


async def test_files_are_taken_in_lists_and_objects_and_from_the_run(scripted, chat_agent):
    async def join(run: Run, many: list[File], job: Job, spare: File | None = None):
        assert type(many[0]) is File and [it.name for it in run.files] == ["a.txt", "b.txt"]
        return [it.text for it in (*many, job.source, await run.file("b.txt"))], spare

    scripted.play(call("join", many=["b.txt", "a.txt"], job={"source": "a.txt"}), "Done.")
    result = await chat_agent(tools=[join]).session().run("Go.", files=[File("a.txt", "A"), File("b.txt", "B")])
    assert results(result)[0].result == [["B", "A", "A", "B"], None]


@pytest.mark.parametrize("name", ["sale.csv", "../sales.csv", "/etc/hostname", ""])
async def test_a_name_that_is_not_the_sessions_is_refused_before_anyone_is_asked(scripted, chat_agent, name):
    @tool(approval=True)
    def send(file: File): ...

    scripted.play(call("send", file=name), "Sorry.")
    result = await chat_agent(tools=[send]).session().run("Go.", files=[File("sales.csv", "1")])
    [refused] = results(result)
    assert refused.rejected and "no file" in refused.error and "sales.csv" in refused.error


async def test_a_condition_and_a_preview_get_the_file(scripted, chat_agent):
    @tool(approval=lambda file: len(file.data) > 2, prepare=lambda file: f"Send {file.text}")
    def send(file: File):
        return file.text

    scripted.play(call("send", file="a.txt"), "Sent.")
    session = chat_agent(tools=[send]).session()
    [waiting] = (await session.run("Go.", files=[File("a.txt", "long")])).pending
    assert (waiting.preview, waiting.arguments) == ("Send long", {"file": "a.txt"})
    assert results(await session.approve())[0].result == "long"


async def test_files_of_one_run_never_share_a_name_and_a_later_run_takes_it_over(scripted, chat_agent):
    def export(text: str):
        return File("out.csv", text)

    scripted.play(calls(call("export", text="1"), call("export", text="2")), "Done.", call("export", text="3"), "Done.")
    session = chat_agent(tools=[export]).session()
    first = await session.run("Go.")
    assert sorted(it.name for it in first.files) == ["out-2.csv", "out.csv"]
    assert sorted(it.text for it in first.files) == ["1", "2"]
    assert (await session.run("Again.")).files == [File("out.csv", "3")] == [await session.file("out.csv")]


async def test_a_result_over_the_limit_is_an_error_for_the_model(scripted, chat_agent, monkeypatch):
    monkeypatch.setattr("kernel_app.files.MAX_FILE_BYTES", 10)
    scripted.play(call("dump"), "Sorry.")
    result = await chat_agent(tools=[tool(name="dump")(lambda: b"x" * 11)]).session().run("Go.")
    assert "over the limit" in results(result)[0].error and not result.files


async def test_a_custom_agent_reads_any_kind_of_file():
    @agent
    async def measure(run):
        return len((await run.file(run.files[-1].name)).data)

    assert (await Team(measure).run("", files=[File("a.zip", b"PK\3\4\0\0")])).text == "6"


class Desk:
    @kernel_function
    def size(self, file: Annotated[File, "The file."]) -> int:
        return len(file.data)


async def test_a_kernels_plugin_takes_a_file_inside_filters_and_from_a_called_agent(scripted, chat_agent):
    kernel, seen = Kernel(), []
    kernel.add_plugin(Desk(), "Desk")

    @kernel.filter("function_invocation")
    async def watch(context, next):
        if context.function.name == "size":
            seen.append((context.arguments["file"].name, context.arguments["file"].data))
        await next(context)

    scripted.play(call("B", request="Measure a.zip"), call("Desk-size", file="a.zip"), "Six.", "Six.")
    root = chat_agent(tools=[chat_agent("B", kernel=kernel)])
    result = await Team(root).run("Go.", files=[zip := File("a.zip", b"PK\3\4\0\0")])
    assert results(result)[0].result == 6 and seen == [("a.zip", zip.data)]
    assert (await kernel.invoke(plugin_name="Desk", function_name="size", file=zip)).value == 6
