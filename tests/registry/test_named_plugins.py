import asyncio
import sys

import pytest

from kernel_app import ChatCompletionAgent, ConfigError, Kernel, load_team
from kernel_app.testing import call

SHELF = """
    import asyncio
    from functools import cached_property
    from pathlib import Path

    seen = []

    class Shelf:
        def __init__(self, size: int, file: Path | None = None, fails: str = ""):
            self.size, self.file, self.fails = size, file, fails
            seen.append("built")

        async def __aenter__(self):
            if self.fails == "open":
                raise OSError("no database")
            await asyncio.sleep(0)
            self.task = asyncio.current_task()
            seen.append("opened")

        async def __aexit__(self, *error):
            seen.append("closed" if asyncio.current_task() is self.task else "closed by another task")
            if self.fails == "close":
                raise OSError("stuck")

        @cached_property
        def costly(self):
            seen.append("property run")

        @tool
        def about(self) -> str:
            return f"{self.size!r} {self.file}"

    @hookimpl
    def register_plugins(register):
        register(Shelf)
"""

TOOLS = """
    from contextlib import asynccontextmanager
    from semantic_kernel.functions import kernel_function
    from wording import WORD

    class Tools:
        @kernel_function(name="Say")
        def say(self) -> str:
            return WORD

    def plain() -> str:
        return WORD

    @asynccontextmanager
    async def opened():
        yield Tools()
"""


@pytest.fixture
def seen(install):
    return __import__(install("shelf", SHELF)).seen


@pytest.fixture
def load(team_file, scripted):
    return lambda text, name=None: load_team(team_file(text, name), "scripted", scripted.url)


@pytest.fixture
def use(scripted):
    """Has the model call a function, and gives what it is told."""

    async def run(team, function, /, **arguments):
        scripted.play(call(function, **arguments), "Done.")
        await team.session().run("Go.")
        return scripted.requests[-1].last

    return run


def test_a_plugin_that_no_agent_names_is_never_built(seen, load):
    load("{plugins: {Shelf: {size: 1}}, agents: {A: {}}}")

    assert seen == []


async def test_a_plugin_is_opened_once_closed_with_the_kernel_and_built_anew_after(seen, load, use, scripted, tmp_path):
    team = load("{plugins: {Shelf: {size: '3', file: a.db}}, agents: {A: {plugins: [Shelf]}}}")
    scripted.respond(lambda request: "Hello.")

    async with team:
        await asyncio.gather(*(team.run("Go.") for _ in range(3)))
    async with team:
        assert await use(team, "Shelf-about") == f"3 {tmp_path.resolve() / 'a.db'}"

    assert seen == ["built", "opened", "closed"] * 2


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("size: big", ":3: size: Input should be a valid integer"),
        ("sise: 1", ':3: no setting "sise". Did you mean "size"'),
        ("file: a.db", ':2: "size" is missing'),
        ("type: mpc", ':3: no plugin type "mpc". Did you mean "mcp"'),
    ],
)
def test_a_wrong_setting_is_refused_with_its_line(seen, load, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load(f"plugins:\n  Shelf:\n    {settings}\nagents: {{A: {{plugins: [Shelf]}}}}")


@pytest.mark.parametrize(
    ("named", "complaint"),
    [
        ("Pantry", r':1: no plugin "Pantry".* Name one of your own as file.py or file.py:Class'),
        ("pantry.py", r':1: pantry.py takes settings, and "stock" is missing.* pantry: \{type: pantry.py, ...\}'),
    ],
)
def test_an_error_says_how_to_name_a_plugin_of_ones_own(team_file, named, complaint):
    code = "from kernel_app import tool\nclass Pantry:\n def __init__(self, stock): ...\n @tool\n def count(self): ..."
    team_file(code, "pantry.py")
    with pytest.raises(ConfigError, match=complaint):
        load_team(team_file(f"agents: {{A: {{plugins: [{named}]}}}}"))


async def test_a_plugin_that_fails_to_open_says_so_and_the_others_still_close(seen, load, caplog):
    team = load("""
        plugins:
          Good: {type: Shelf, size: 1}
          Stuck: {type: Shelf, size: 1, fails: close}
          Bad: {type: Shelf, size: 1, fails: open}
        agents: {A: {plugins: [Good, Stuck, Bad]}}
    """)

    with pytest.raises(ConfigError, match='plugin "Bad" failed to open: OSError: no database'):
        async with team:
            await team.run("Go.")

    assert seen.count("closed") == 2
    assert 'plugin "Stuck" failed to close' in caplog.text


async def test_two_kernels_in_one_process_keep_their_plugins_apart(seen, scripted, use):
    agents = []
    for size in (1, 2):
        (kernel := Kernel()).configure_plugin("Shelf", {"size": size})
        agents.append(ChatCompletionAgent(name="A", kernel=kernel, service=scripted.service(), plugins=["Shelf"]))

    assert [await use(agent, "Shelf-about") for agent in agents] == ["1 None", "2 None"]
    await agents[0].kernel.aclose()
    assert seen.count("closed") == 1
    await agents[1].kernel.aclose()


@pytest.mark.parametrize(
    ("reference", "function"),
    [
        ("my_tools.py", "my_tools-Say"),
        ("my_tools.py:Tools", "Tools-Say"),
        ("./my_tools.py:Tools.Say", "Tools-Say"),
        ("my_tools:Tools", "Tools-Say"),
        ("my_tools.py:plain", "plain-plain"),
        ("my_tools.py:opened", "opened-Say"),
    ],
)
async def test_a_file_beside_the_team_can_be_named_and_can_import_its_neighbours(
    team_file, load, use, reference, function
):
    team_file(TOOLS, "my_tools.py")
    team_file(f"WORD = {reference!r}", "wording.py")

    async with load(f"agents: {{A: {{plugins: ['{reference}']}}}}") as team:
        assert await use(team, function) == reference
    assert "wording" not in sys.modules


@pytest.mark.parametrize(
    ("references", "complaint"),
    [
        ("gone.py", "there is no file .*gone.py"),
        ("wrong.py", "wrong.py failed to load: NameError"),
        ("one.py:Tool", 'Did you mean "Tools"'),
        ("no_such_module:Tools", "No module named 'no_such_module'"),
        ("one.py:Tools, two.py:Tools", '"Tools" is already in use'),
        ("one.py:OfficePlugin", 'already a plugin "OfficePlugin"'),
    ],
)
def test_a_reference_that_cannot_be_used_says_why(team_file, load, references, complaint):
    for name, source in {"one": TOOLS, "two": TOOLS, "wording": "WORD = ''", "wrong": "oops"}.items():
        team_file(source, f"{name}.py")

    with pytest.raises(ConfigError, match=rf"team\.yaml:1: .*{complaint}"):
        load(f"agents: {{A: {{plugins: [{references}]}}}}", "team.yaml")


async def test_semantic_kernels_own_plugins_work_unmodified(load, use, scripted):
    team = load("""
        plugins:
          math: {type: "semantic_kernel.core_plugins:MathPlugin"}
          http: {type: "semantic_kernel.core_plugins:HttpPlugin", allowed_domains: []}
        agents:
          A:
            plugins:
              - math
              - http
              - semantic_kernel.core_plugins:TextPlugin.uppercase
              - semantic_kernel.core_plugins:TimePlugin
    """)

    assert float(await use(team, "math-Add", input=2, amount=3)) == 5
    assert await use(team, "TextPlugin-uppercase", input="a") == "A"
    assert (await use(team, "TimePlugin-year")).isdigit()
    assert "http-getAsync" in scripted.requests[-1].tools
    assert "TextPlugin-lowercase" not in scripted.requests[-1].tools
