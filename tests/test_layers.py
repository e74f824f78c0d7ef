"""What the import rules in pyproject.toml cannot say."""

import re
from pathlib import Path

import kernel_app

CORE = {path: path.read_text("utf-8") for path in Path(kernel_app.__file__).parent.rglob("*.py")}


def test_few_files_of_the_core_import_semantic_kernel():
    importers = [path for path, code in CORE.items() if re.search(r"^\s*(from|import) semantic_kernel\b", code, re.M)]
    assert 0 < len(importers) <= 18, importers


def test_the_core_asks_for_an_agents_traits_and_never_its_kind():
    kinds = "|".join({kind for code in CORE.values() for kind in re.findall(r'^    kind = "(\w+)"$', code, re.M)})
    assert "group_chat" in kinds
    asks = re.compile(rf"""\bkind\W*(==|!=|in|not in)\W+({kinds})["']""")
    assert [path for path, code in CORE.items() if asks.search(code)] == []
