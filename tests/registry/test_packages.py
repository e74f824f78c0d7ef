import json
import sys

import pytest

from kernel_app import ConfigError, Kernel, load_team

EVERYTHING = """
    from pathlib import Path
    from kernel_app import Agent, ChatService, Choice, ModelReply, Reducer, Selection, Termination, Verdict

    class Parrot(ChatService):
        async def complete(self, request, on_text=None):
            offered = [spec.name for spec in request.tools]
            return ModelReply(f"{self.ai_model_id} saw {len(request.messages)} messages and {offered}")

    class Last(Selection):
        async def choose(self, floor):
            return Choice(floor.members[-1 - len(floor.turns)], "last")

    class After(Termination):
        turns: int

        async def judge(self, floor):
            return Verdict(len(floor.turns) >= self.turns, "after")

    class Forget(Reducer):
        async def reduce(self, messages, run, view):
            return []

    class Reader(Agent):
        file: Path

        async def speak(self, run):
            await run.say(self.file.read_text())

    class Sign:
        def __init__(self, by: str):
            self.by = by

        async def model_call(self, context, next):
            await next(context)
            context.reply = ModelReply(f"{context.reply.text} ({self.by})")

    class Clock:
        @tool
        def now(self) -> str:
            return "noon"

    def constants(values: dict[str, int]):
        return [tool(name=name)(lambda: 1) for name in values]

    def greet(name: str = "world"):
        print(f"Hello, {name}")

    for kind, factory, name in [
        ("plugins", Clock, None), ("plugin_types", constants, None), ("models", Parrot, "parrot"),
        ("selections", Last, "last"), ("terminations", After, "after"), ("reducers", Forget, "forget"),
        ("agents", Reader, "reader"), ("filters", Sign, "sign"), ("commands", greet, None),
    ]:
        globals()[f"register_{kind}"] = hookimpl(lambda register, it=factory, name=name: register(it, name))
"""

PLUGIN = """
    class {name}:
        @tool
        def who(self) -> str:
            return __name__

    @hookimpl
    def register_plugins(register):
        register({name})
"""


def listed(command, distribution):
    return [row for row in json.loads(command("plugins", "list", "--json").out) if row["distribution"] == distribution]


async def test_every_kind_is_usable_by_name_in_a_team_file(install, team_file):
    install("everything", EVERYTHING)
    team_file("From a file.", "note.txt")
    team = team_file("""
        models: {default: {type: parrot, name: polly}}
        plugins: {Numbers: {type: constants, values: {one: 1}}}
        filters: [{type: sign, by: Ada}]
        agents:
          Group: {type: group_chat, members: [Chat, Note], selection: last, termination: {type: after, turns: 2}}
          Chat: {plugins: [Clock, Numbers], reducer: forget}
          Note: {type: reader, file: note.txt}
    """)

    result = await load_team(team).run("Go.")

    assert [message.content for message in result.messages[-2:]] == [
        "From a file.",
        "polly saw 1 messages and ['Clock-now', 'Numbers-one'] (Ada)",
    ]


async def test_installing_gives_no_agent_a_tool_and_runs_no_filter(install, team_file):
    install("everything", EVERYTHING)

    result = await load_team(team_file("agents: {A: {}}"), "parrot:polly").run("Go.")

    assert result.text == "polly saw 1 messages and []"


def test_a_packages_command_runs_with_its_options(install, command):
    install("everything", EVERYTHING)

    assert command("greet", "--name", "Ada").out == "Hello, Ada\n"
    assert 'Did you mean "greet"' in command("gret").err


def test_the_list_gives_distribution_version_and_functions(install, command):
    install("everything", "\n    print('Loaded!')" + EVERYTHING)

    rows = listed(command, "everything")

    assert len({row["kind"] for row in rows}) == 9
    assert {(row["version"], row["error"]) for row in rows} == {("1.2", None)}
    assert "everything 1.2\n  plugin       Clock            now\n" in command("plugins", "list").out


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit('Set a key first')", "Set a key first"),
        ("def register_plugins(register): ...", "no function marked with @hookimpl"),
        ("@hookimpl\ndef register_plugin(register): ...", "unknown hook 'register_plugin'"),
        ("@hookimpl\ndef register_plugins(registry): ...", "registry"),
        ("@hookimpl\nasync def register_plugins(register): ...", "async"),
        ("@hookimpl\ndef register_plugins(register):\n register(dict, 'Lost')\n 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_broken_package_is_reported_and_takes_no_other_down(install, command, team_file, source, cause):
    install("a-broken", source)
    install("b-sound", PLUGIN.format(name="Sound"))

    assert cause in listed(command, "a-broken")[0]["error"]
    assert command("call", "Sound.who").out == "b_sound\n"
    with pytest.raises(ConfigError, match=rf'team\.yaml:1: no plugin "Lost".* a-broken failed to load: .*{cause}'):
        load_team(team_file("agents: {A: {plugins: [Lost]}}"), "m")


def test_a_plugin_whose_own_module_is_broken_is_reported_too(install, command):
    install("lazy", "@hookimpl\ndef register_plugins(register): register('no_such_module:Lazy')")

    assert "no_such_module" in listed(command, "lazy")[0]["error"]
    assert 'plugin "Lazy" of lazy failed to load' in command("call", "Lazy.run").err


def test_a_name_that_two_packages_claim_belongs_to_neither(install, command):
    for name in ("first", "second"):
        install(name, PLUGIN.format(name="Twin"))

    assert "claimed by both first and second" in command("call", "Twin.who").err
    assert all("first and second" in listed(command, name)[0]["error"] for name in ("first", "second"))
    assert command("call", "second:Twin.who").out == "second\n"


def test_nothing_shadows_a_built_in(install, command):
    commands = "    @hookimpl\n    def register_commands(register): register(lambda: print('Mine'), 'plugins')"
    install("a-rival", PLUGIN.format(name="DateTimePlugin") + commands)

    assert Kernel().registry.find("plugin", "DateTimePlugin").__module__.startswith("kernel_app_plugins")
    rows = listed(command, "a-rival")
    assert {row["name"] for row in rows if "built-in name" in row["error"]} == {"DateTimePlugin", "plugins"}


def test_the_help_shows_a_packages_commands(install, command):
    commands = "    @hookimpl\n    def register_commands(register): register(lambda: print('Hi'), 'greet')"
    install("a-greeter", PLUGIN.format(name="Greeter") + commands)
    assert "greet" in command("--help").out


def test_what_one_kernel_is_given_another_does_not_have(install):
    one, other = Kernel(), Kernel()
    assert "Own" not in one.registry.names("plugin") + other.registry.names("plugin")

    one.registry.add(__import__(install("own", PLUGIN.format(name="Own"))))

    assert one.registry.find("plugin", "Own") is sys.modules["own"].Own
    assert "Own" not in other.registry.names("plugin")
