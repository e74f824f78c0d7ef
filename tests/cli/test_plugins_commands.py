import os
import re
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "samples" / "kernel-app-units"

SUMS = """
    import asyncio
    from kernel_app import ToolError, tool

    @tool(approval=True)
    def add(a: int, b: list[int], label: str | None = None) -> dict:
        return {label: a + sum(b)}

    @tool
    def refuse() -> None:
        raise ToolError("Not today.")

    @tool
    def crash() -> None:
        raise KeyError("pears")

    @tool(timeout=0.01)
    async def hang() -> None:
        await asyncio.Event().wait()
"""


@pytest.fixture
def fresh(tmp_path):
    """A new environment that sees this one's packages, so that installing into it needs no network."""
    home = tmp_path / "environment"
    venv.create(home, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": str(home), "platbase": str(home)})
    Path(paths["purelib"], "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    python = shutil.which("python", path=paths["scripts"])

    def run(program, *words):
        start = [find_uv_bin(), "pip", words[0], "--python", python] if program == "pip" else [python, "-m", program]
        offline = ["--offline", "--no-deps", "--no-build-isolation", "--no-cache"] if "install" in words else []
        rest = words[1:] if program == "pip" else words
        done = subprocess.run([*start, *offline, *rest], capture_output=True, encoding="utf-8", cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.slow
def test_the_sample_package_is_installed_used_and_uninstalled(fresh):
    fresh("pip", "install", SAMPLE)
    converted = fresh("kernel_app", "call", "UnitsPlugin.Convert", "value=2", "from_unit=cup", "to_unit=ml")
    fresh("pip", "uninstall", "kernel-app-units")

    assert converted == "2 cup = 473.176 milliliter\n"
    assert "kernel-app-units" not in fresh("kernel_app", "plugins", "list")


@pytest.mark.slow
def test_the_sample_and_a_new_package_pass_their_own_tests(fresh, command, tmp_path):
    assert command("plugins", "new", "air-quality", tmp_path / "new").code == 0
    shutil.copytree(SAMPLE, tmp_path / "sample")

    fresh("pip", "install", "./new", "./sample")

    assert "4 passed" in fresh("pytest", "new/tests", "sample/tests")


def test_the_tutorial_shows_the_sample_as_it_is():
    shown = re.findall(
        r"^`([\w/.]+)`:\n\n```\w+\n(.*?)```", (ROOT / "docs/plugin-packages.md").read_text("utf-8"), re.M | re.S
    )

    assert len(shown) == 6
    assert [(name, (SAMPLE / name).read_text("utf-8")) for name, _ in shown] == shown


@pytest.mark.parametrize("name", ["air-quality", "AirQualityPlugin", "kernel-app-air_quality"])
def test_a_new_package_is_named_the_same_however_it_is_typed(command, tmp_path, name):
    assert "plugins: [AirQualityPlugin]" in command("plugins", "new", name, tmp_path).out
    assert 'name = "kernel-app-air-quality"' in (tmp_path / "pyproject.toml").read_text()
    assert "class AirQualityPlugin" in (tmp_path / "kernel_app_air_quality/__init__.py").read_text()


@pytest.mark.parametrize("name", ["9lives", "kernel-app-9lives", "../up", "plugin", "office", "memory"])
def test_a_name_that_cannot_work_is_refused(command, tmp_path, name):
    assert command("plugins", "new", name, tmp_path / "new").code == 2
    assert not (tmp_path / "new").exists()


def test_a_new_package_overwrites_nothing(command, tmp_path):
    (tmp_path / "README.md").write_text("Mine")

    assert "already exists" in command("plugins", "new", "weather", tmp_path).err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Mine"]


@pytest.mark.parametrize(
    ("words", "code", "shown"),
    [
        (["Sums.add", "a=1", "b=[2, 3]", "label=007", "--json"], 0, '{"007": 6}'),
        (["Sums.add", "a=x", "b=[]"], 2, "a: Input should be a valid integer"),
        (["Sums.ad"], 2, 'Did you mean "Sums.add"'),
        (["Sums"], 2, "name a function too: Sums.add"),
        (["Sums.refuse"], 1, "Not today."),
        (["Sums.crash"], 1, "error: Sums.crash failed: KeyError: 'pears'"),
        (["Sums.hang"], 1, "No result within 0.01 s"),
    ],
)
def test_a_function_is_called_from_the_command_line(command, team_file, words, code, shown):
    team_file(SUMS, "sums.py")
    team = team_file("{plugins: {Sums: {type: sums.py}}, agents: {A: {}}}")

    done = command("call", *words, "--team", team)

    assert done.code == code
    assert shown in (done.err if code else done.out)
