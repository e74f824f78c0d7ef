import pytest

from kernel_app import ConfigError, ModelError, rank

TEXTS = [
    "Refunds take five days.",
    "The parcel is at the Café Zürich.",
    "我对花生过敏，家里有一只猫。",
    "東京のホ\nテルを予約しました。",
    "Call getHTTPStatus or list_open_orders on GitHub.",
    "환불은 5일 걸립니다",
    "मुझे चाय पसंद है",
]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("When is it refunded?", 0),
        ("cafe ZURICH", 1),
        ("ｐａｒｃｅｌ", 1),
        ("他对什么过敏？", 2),
        ("猫", 2),
        ("ホテルはどこですか", 3),
        ("ﾎﾃ", 3),
        ("http status", 4),
        ("open order", 4),
        ("github", 4),
        ("환불", 5),
        ("चाय", 6),
    ],
)
async def test_words_are_found_in_any_script_and_form(query, found):
    assert await rank(query, TEXTS) == [found]


@pytest.mark.parametrize(
    "query", ["", " ", "?!", '"', "zebra NEAR(", "title: * ^", "\ud800\0", "aB" * 500_000], ids=len
)
async def test_a_query_is_only_words(query):
    assert await rank(query, TEXTS) == []


async def test_the_best_come_first_up_to_the_limit():
    texts = ["tea", "green tea with mint", "coffee", "green tea", "water", "milk", "juice"]
    assert await rank("green mint tea", texts, limit=2) == [1, 3]


async def test_the_words_that_make_a_question_do_not_outweigh_its_subject():
    assert await rank("退款指的是什么？", ["会员指的是什么？", "退款需要五天。", "你好"], limit=1) == [1]
    assert await rank("What is it?", ["Tea", "What it is"]) == [1]


async def test_one_text_or_none_can_be_ranked(kernel):
    assert await rank("tea", ["likes tea"]) == [0]
    assert await rank("tea", [], embedder=kernel.embedder("topics")) == []


async def test_meaning_finds_what_shares_no_word_and_each_text_is_embedded_once(kernel, embedded):
    assert await rank("money back", TEXTS) == []
    assert await rank("money back", TEXTS, embedder=kernel.embedder("topics")) == [0]
    assert await rank("delivery", TEXTS, embedder=kernel.embedder("topics")) == [1]
    assert embedded == [*TEXTS, "money back", "delivery"]


async def test_without_the_extra_words_are_compared_in_silence(kernel, caplog):
    assert await rank("refund", TEXTS, embedder=kernel.embedder()) == [0]
    assert not caplog.messages


async def test_a_default_model_that_fails_is_reported_once(kernel, caplog, monkeypatch):
    async def offline(self, texts):
        raise ModelError("offline")

    monkeypatch.setattr("kernel_app_plugins.local.embedder.LocalEmbedder.embed", offline)
    assert [await rank("refund", TEXTS, embedder=kernel.embedder()) for _ in range(2)] == [[0], [0]]
    assert caplog.messages == ["Comparing words alone, and not meaning: offline"]


async def test_a_named_model_that_fails_is_an_error(kernel):
    with pytest.raises(ConfigError, match="names no embedded model"):
        await rank("refund", TEXTS, embedder=kernel.embedder("no such model"))
