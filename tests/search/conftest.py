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


@pytest.fixture
def pdf():
    """Makes a PDF with a page for each text."""

    def make(*pages):
        kids = " ".join(f"{3 + 2 * at} 0 R" for at in range(len(pages)))
        objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
        font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
        for page in pages:
            stream = f"BT /F 12 Tf 14 TL 50 700 Td {' '.join(f'({line}) Tj T*' for line in page.splitlines())} ET"
            objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]{font}/Contents {len(objects) + 2} 0 R>>")
            objects.append(f"<</Length {len(stream)}>>stream\n{stream}\nendstream")
        body = "".join(f"{number} 0 obj\n{it}\nendobj\n" for number, it in enumerate(objects, 1))
        return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()

    return make
