import html
import json
from base64 import b64encode
from urllib.parse import quote, quote_plus

import pytest

from kernel_app import Secrets

KEY = 'k3y/with+odd="é" &\\signs😀'
SPELLINGS = [
    str,
    quote,
    quote_plus,
    html.escape,
    lambda it: quote(quote(it, safe=""), safe=""),
    lambda it: quote(it).replace("%2B", "%2b"),
    lambda it: json.dumps(it)[1:-1],
    lambda it: json.dumps(it, ensure_ascii=False)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
]


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_key_is_hidden_however_it_is_escaped(spell):
    assert Secrets(KEY).hide(f"Bad key: {spell(KEY)}.") == "Bad key: [hidden]."


def test_a_header_is_hidden_whole_and_by_the_credentials_in_it():
    login = b64encode(b"ann:open-sesame").decode()
    secrets = Secrets({"Authorization": "Bearer letmein", "X-Auth": f"Basic {login}", "Cookie": "a=b; id=c00kie99"})
    for said in ("Bearer letmein", "letmein", login, "open-sesame", "c00kie99"):
        assert secrets.hide_keys(f"<{said}>") == "<[hidden]>"


def test_an_address_gives_its_login_its_query_and_the_random_parts_of_its_path():
    secrets = Secrets(url="https://ann:p%40ss@example.com/services/Zk81hQp0aa7X/mcp?api_key=a+b%2Fcde&k=9f8e7d6c5b4a")
    for said in ("p@ss", b64encode(b"ann:p@ss").decode(), "Zk81hQp0aa7X", "a+b/cde", "a b/cde", "9f8e7d6c5b4a"):
        assert secrets.hide_keys(f"<{said}>") == "<[hidden]>"
    assert secrets.hide("ann at example.com/services") == "ann at example.com/services"


def test_a_setting_that_is_no_key_stays_in_results():
    secrets = Secrets({"X-Region": "europe"}, url="https://example.com/gpt-4o-mini-2024-07-18?api-version=2024-10-21")
    text = "gpt-4o-mini-2024-07-18 in europe, 2024-10-21"
    assert secrets.hide_keys(text) == text
    assert secrets.hide(text) == "gpt-4o-mini-2024-07-18 in [hidden], [hidden]"


def test_short_values_spoil_no_ordinary_word():
    secrets = Secrets("", "a", "test", {"password": "secret", "AUTH": "true"}, url="http://example.com?v=1")
    assert secrets.hide("a secretary's latest is true: 1") == "a secretary's latest is true: 1"
    assert secrets.hide("key%3Dtest, secret") == "key%3D[hidden], [hidden]"


def test_the_environment_gives_its_long_keys(monkeypatch):
    for name, value in {"A_TOKEN": "0123456789abcdef", "SORT_KEY": "surname", "A_HOME": "/somewhere/far/away"}.items():
        monkeypatch.setenv(name, value)
    text = "surname /somewhere/far/away x"
    assert Secrets.from_environment().hide(f"{text}0123456789abcdef") == f"{text}[hidden]"
