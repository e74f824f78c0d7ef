import sys
import textwrap

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a package as pip would, on this test's own path, and gives its module's name."""
    site, modules = tmp_path / "site", []
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def lay_out(name, source, version="1.2"):
        modules.append(module := name.replace("-", "_"))
        (site / f"{module}.py").write_text("from kernel_app import hookimpl, tool\n" + textwrap.dedent(source), "utf-8")
        (about := site / f"{module}-{version}.dist-info").mkdir()
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (about / "entry_points.txt").write_text(f"[kernel_app]\nmain = {module}\n")
        monkeypatch.syspath_prepend(site)  # Also makes Python look at the folder again.
        return module

    yield lay_out
    for module in modules:
        sys.modules.pop(module, None)
