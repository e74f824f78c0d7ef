import numpy as np
import pytest

from kernel_app import Kernel, hookimpl

TOPICS = [("refund", "money", "退款"), ("parcel", "deliver", "ship"), ("vegan", "food", "dinner")]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("KERNEL_APP_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture
def embedded():
    """Every text that the `topics` embedder was given."""
    return []


@pytest.fixture
def kernel(embedded):
    """Has the embedder `topics`, to which the words of one topic mean the same."""

    class Topics:
        async def embed(self, texts):
            embedded.extend(texts)
            return np.array([[any(word in text.lower() for word in topic) for topic in TOPICS] for text in texts])

    class Hooks:
        @hookimpl
        def register_embedders(self, register):
            register(Topics, "topics")

    (kernel := Kernel()).registry.add(Hooks())
    return kernel
