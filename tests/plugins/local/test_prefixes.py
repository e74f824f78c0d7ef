import asyncio
import stat
import struct

import pytest

from kernel_app import AgentGroupChat, ChatCompletionAgent, Message, ModelRequest
from kernel_app_plugins.local import LocalChatService
from kernel_app_plugins.local.cache import cached
from kernel_app_strategies import KernelFunctionSelectionStrategy

RULES = "You keep the shop, and you count its stock."
REQUEST = ModelRequest([Message("system", RULES), Message("user", "SECRET")], fixed=[RULES])


@pytest.fixture
def folder(hub, tmp_path):
    cached("owner/tiny")
    return tmp_path / "cache/prefixes"


@pytest.fixture
async def start(folder):
    """Each service is a process of its own."""
    started = []

    def start():
        started.append(LocalChatService("owner/tiny", context=2048, settings={"max_tokens": 1}))
        return started[-1]

    yield start
    for service in started:
        await service.aclose()


def saved_with(text, folder):
    """The files that hold that text, which the tiny model reads as one token for each character from "!" on."""
    tokens = struct.pack(f"<{len(text)}i", *(ord(it) - ord("!") for it in text))
    return [file for file in folder.iterdir() if tokens in file.read_bytes()]


async def test_the_next_process_restores_a_prefix_that_only_this_user_can_read(start, folder):
    first = await start().complete(REQUEST)
    (file,) = folder.iterdir()
    inode = file.stat().st_ino
    again = await start().complete(REQUEST)
    assert again.cached_tokens > len(RULES) and again.text == first.text
    assert [it.stat().st_ino for it in folder.iterdir()] == [inode]
    assert (stat.S_IMODE(folder.stat().st_mode), stat.S_IMODE(file.stat().st_mode)) == (0o700, 0o600)


async def test_a_damaged_prefix_is_read_and_saved_again(start, folder):
    await start().complete(REQUEST)
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes()[:40])
    await start().complete(REQUEST)
    assert saved_with("stock", folder) == [file]


async def test_requests_that_come_at_once_leave_no_users_words_in_a_prefix(start, folder):
    service, rules = start(), [f"{RULES} Rule {number}." for number in range(6)]
    asked = [ModelRequest([Message("system", it), Message("user", "SECRET")], fixed=[it]) for it in rules]
    await asyncio.gather(*map(service.complete, asked))
    assert (len(saved_with("stock", folder)), saved_with("SECRET", folder)) == (6, [])


@pytest.mark.parametrize(("instructions", "saved"), [(RULES, 1), (RULES + " Serve {customer}.", 0)])
async def test_a_team_saves_what_its_author_wrote_and_nothing_from_the_user_or_the_state(
    start, folder, instructions, saved
):
    service = start()
    members = [
        ChatCompletionAgent(name=name, description="Sells.", instructions=instructions, service=service)
        for name in ("Ann", "Bob")
    ]
    selection = KernelFunctionSelectionStrategy(settings={"max_tokens": 9})
    chat = AgentGroupChat(members, selection_strategy=selection, max_iterations=1)
    chat.kernel.add_service(service)
    await chat.session(state={"customer": "SECRET"}).run("SECRET")
    assert [len(saved_with(it, folder)) for it in ("Sells", "stock", "SECRET")] == [1, saved, 0]


async def test_the_oldest_prefixes_make_room(start, folder, monkeypatch):
    service = start()
    await service.complete(REQUEST)
    monkeypatch.setattr("kernel_app_plugins.local.prefixes.MAX_BYTES", next(folder.iterdir()).stat().st_size)
    await service.complete(ModelRequest([Message("system", "Cook."), Message("user", "Hi")], fixed=["Cook."]))
    assert list(folder.iterdir()) == saved_with("Cook", folder) != []
