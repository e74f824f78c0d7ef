import pytest

from kernel_app import Message, ModelRequest


@pytest.fixture(params=["chat", "responses"])
def api(request):
    return request.param


@pytest.fixture
def ask():
    """Makes one call on a service. What was streamed is in `ask.shown`."""

    async def ask(service, *messages, **fields):
        async def show(text):
            ask.shown += text

        ask.shown = ""
        messages = [Message("user", it) if isinstance(it, str) else it for it in messages or ["go"]]
        return await service.complete(ModelRequest(messages, **fields), show)

    return ask
