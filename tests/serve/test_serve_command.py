import asyncio
import os
import signal
import socket

import pytest

from kernel_app.testing import Reply

TEAM = "name: A\nagents: {A: {instructions: Help.}}"
STUCK = Reply("Half a thought", pause=600)


def test_an_open_address_without_tokens_is_refused(command):
    result = command("serve", "office", "--host", "0.0.0.0")
    assert result.code == 2
    assert "KERNEL_APP_TOKENS" in result.err


def test_a_taken_port_and_a_bad_token_file_are_named(command, team_file, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Try another --port" in command("serve", "office", "--port", taken.getsockname()[1]).err
    serve = ("serve", team_file(TEAM), "--model", "m", "--port", 0, "--token-file", tmp_path / "tokens")
    assert "cannot read the tokens" in command(*serve).err
    (tmp_path / "tokens").write_text("# none yet\n")
    assert "a token is at least" in command(*serve).err
    (tmp_path / "tokens").write_text("t" * 16)
    assert "approver tokens need tokens" in command(*serve[:-2], "--approver-token-file", serve[-1]).err


def test_workers_are_refused_what_they_cannot_share(command, team_file, tmp_path):
    serve = ("serve", team_file(TEAM), "--port", 0, "--workers", 2, "--store")
    for more, cause in [
        (("sqlite://", "--model", "m"), "cannot share a store in memory"),
        ((f"sqlite:///{tmp_path}/s.db", "--model", "local:"), "its own copy of the model"),
    ]:
        result = command(*serve, *more)
        assert (result.code, cause in result.err) == (2, True)


@pytest.mark.slow
async def test_sigterm_ends_the_streams_and_leaves_the_turn_resumable(serve_command, scripted, team_file, eventually):
    scripted.play(Reply("\x1b[2Jno", status=400), STUCK, STUCK, "Finished.")
    team, env, token = team_file(TEAM), {"KERNEL_APP_TOKENS": "t" * 16}, {"Authorization": "Bearer " + "t" * 16}
    first = await serve_command(team, env=env)
    assert (await first.complete()).status_code == 401
    first.http.headers.update(token)
    assert (await first.complete()).status_code == 502
    session = await first.session()
    await first.say(session, wait=False)
    following, completing = asyncio.create_task(first.events(session, None)), asyncio.create_task(first.complete())
    await eventually(lambda: len(scripted.requests) == 3)
    first.app.send_signal(signal.SIGTERM)
    assert (await following)[-1]["reason"] == "cancelled"
    assert (await completing).status_code == 503
    _, log = await first.app.communicate()
    assert (first.app.returncode, b"\x1b" in log, b"Traceback" in log) == (0, False, False)
    second = await serve_command(team, env=env)
    done = await second.http.post(f"{session}/resume?wait=true", headers=token)
    assert done.json()["messages"][-1]["text"] == "Finished."


@pytest.mark.slow
@pytest.mark.parametrize("database", ["SQLite", "PostgreSQL"])
async def test_a_second_replica_is_busy_until_the_first_is_killed(
    serve_command, scripted, team_file, store_url, database
):
    store = store_url if database == "SQLite" else os.environ.get("KERNEL_APP_TEST_POSTGRES")
    if not store:
        pytest.skip("KERNEL_APP_TEST_POSTGRES is not set")
    scripted.play(STUCK, "Finished.")
    team = team_file(TEAM)
    one, two = await asyncio.gather(serve_command(team, store=store), serve_command(team, store=store))
    session = await two.session()
    await one.say(session, wait=False)
    await one.events(session, until="text_delta")
    assert (await two.http.get(session)).json()["status"] == "running"
    assert (await two.say(session)).status_code == (await two.http.delete(session)).status_code == 409
    one.app.kill()
    async with asyncio.timeout(30):
        while (await two.http.get(session)).json()["status"] != "interrupted":
            pass
    assert (await two.http.post(f"{session}/resume")).status_code == 202
    assert [it["text"] for it in await two.events(session) if it["type"] == "message"] == ["Finished."]
    assert (await two.http.delete(session)).status_code == 204
