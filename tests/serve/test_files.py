import os
from base64 import b64decode, b64encode

import pytest
from mcp.shared.memory import create_connected_server_and_client_session

from kernel_app import Caller, File, SqlStore, Team, tool
from kernel_app.serve.mcp.tool import TeamTool
from kernel_app.testing import call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def attachment(name, data):
    return {"name": name, "data": b64encode(data).decode()}


async def test_files_are_attached_listed_and_downloaded(serve, scripted, chat_agent):
    def publish(source: File):
        return File('页 "1".html', f"<script>{source.text}</script>")

    scripted.play(call("publish", source="a.txt"), "Done.")
    server = await serve(chat_agent(tools=[publish]))
    view = (await server.say(session := await server.session(), files=[attachment("../a.txt", b"go()")])).json()
    listed = (await server.http.get(f"{session}/files")).json()
    assert view["files"] == listed and view["messages"][0]["text"] == "Hi"
    assert [(it["name"], it["origin"]) for it in listed] == [("a.txt", "attached"), ("页 _1_.html", "returned")]
    assert (await server.http.get(f"{session}/files/a.txt")).content == b"go()"
    page = await server.http.get(f"{session}/files/{listed[1]['id']}")
    assert page.content == b"<script>go()</script>" and "sandbox" in page.headers["content-security-policy"]
    assert [page.headers[it] for it in ("content-type", "x-content-type-options", "content-disposition")] == [
        "application/octet-stream",
        "nosniff",
        "attachment; filename*=UTF-8''%E9%A1%B5%20_1_.html",
    ]


async def test_a_file_is_its_callers_and_its_sessions_alone(serve, scripted, chat_agent):
    async def authenticate(request):
        return Caller(request.headers.get("who", "ann"))

    scripted.play("Read.")
    server = await serve(chat_agent(), authenticate=authenticate)
    mine, other = await server.session(), await server.session()
    [file] = (await server.say(mine, files=[attachment("a.txt", b"secret")])).json()["files"]
    for path, who in ((f"{mine}/files", "bob"), (f"{mine}/files/a.txt", "bob"), (f"{other}/files/{file['id']}", "ann")):
        assert (await server.http.get(path, headers={"who": who})).status_code == 404


@pytest.mark.parametrize(
    ("files", "status", "code"),
    [
        ([attachment("a.zip", b"PK\3\4" + bytes(50))], 400, "unsupported_file"),
        ([{"name": "a.txt", "data": "not base64!"}], 400, "invalid_value"),
        ([attachment("a.txt", b"x")] * 101, 413, "file_too_large"),
    ],
)
async def test_a_refused_file_starts_no_turn(serve, chat_agent, files, status, code):
    server = await serve(chat_agent())
    refusal = await server.say(session := await server.session(), files=files)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (status, code)
    assert (await server.http.get(session)).json()["status"] == "new"


async def test_an_image_at_a_data_url_becomes_a_file(serve, scripted, chat_agent):
    scripted.play("Seen.")
    server, url = await serve(chat_agent()), File("", PNG).url
    [file] = (await server.say(session := await server.session(), images=[url])).json()["files"]
    assert (await server.http.get(f"{session}/files/{file['id']}")).content == PNG
    assert url in str(scripted.requests[0].body) and url not in str(await server.events(session))


async def test_a_chat_completion_takes_a_file_part(serve, scripted, chat_agent):
    scripted.play("Read.")
    part = {"type": "file", "file": {"filename": "a.txt", "file_data": File("a.txt", "needle").url}}
    assert (await (await serve(chat_agent())).complete([part])).status_code == 200
    assert "[File: a.txt (text/plain, 6 bytes)]\nneedle" in scripted.requests[0].last


async def test_the_mcp_server_returns_files(scripted, chat_agent, store_url, monkeypatch):
    monkeypatch.setattr("kernel_app.serve.mcp.files.MAX_BYTES", 100)
    make = tool(name="make")(lambda: [File("a.png", PNG), File("a b.csv", "1,2"), File("big.csv", "x" * 99)])
    scripted.play(call("make"), "Done.")
    async with (
        Team(chat_agent(tools=[make])) as team,
        SqlStore(store_url) as store,
        create_connected_server_and_client_session(TeamTool(team, store).server) as client,
    ):
        result = await client.call_tool("A", {"message": "Go."})
    *_, image, _, table, too_large = result.content
    assert (b64decode(image.data), b64decode(table.resource.blob)) == (PNG, b"1,2")
    assert "sessions files" in too_large.text and result.structuredContent["files"] == ["a.png", "a b.csv", "big.csv"]


async def test_ten_times_the_images_held_cost_a_view_and_a_text_turn_no_more(serve, scripted, chat_agent, monkeypatch):
    monkeypatch.setattr("kernel_app.run.shown_files.EARLIER_BYTES", 50_000)
    read, read_file, costs = [], SqlStore.read_file, []

    async def counted(*given):
        read.append(len(data := await read_file(*given)))
        return data

    monkeypatch.setattr(SqlStore, "read_file", counted)
    scripted.respond(lambda request: "Seen.")
    server = await serve(chat_agent())
    for count in (2, 20):
        session = await server.session()
        for number in range(count):
            await server.say(session, files=[attachment(f"{number}.png", PNG + os.urandom(20_000))])
        read.clear()
        assert len((await server.http.get(session)).content) < 500 * (count + 1) and not read
        await server.say(session)
        costs.append((sum(read), str(scripted.requests[-1].messages).count("data:image")))
    assert costs[0] == costs[1] == (2 * (len(PNG) + 20_000), 2)
