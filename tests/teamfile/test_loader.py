import json
import textwrap
from pathlib import Path

import jsonschema
import pytest

from kernel_app import ConfigError, Kernel, load_team
from kernel_app.teamfile import samples
from kernel_app.teamfile.spec import TeamSpec
from kernel_app.teamfile.yaml_file import YamlFile
from kernel_app.testing import ScriptedServer, call

GROUP = """\
agents:
  Chat:
    type: group_chat
    members: [Writer, Editor]
{}
  Writer: {{instructions: Write.}}
  Editor: {{instructions: Edit.}}
"""


def group(*lines):
    return GROUP.format(textwrap.indent("\n".join(lines), "    "))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            "agents:\n  A:\n    plugins:\n      - OfficePlugn",
            '4: no plugin "OfficePlugn". Did you mean "OfficePlugin"?',
        ),
        (
            "agents:\n  A:\n    plugins: [DateTimePlugin.Nwo]",
            '3: no function "DateTimePlugin.Nwo". Did you mean "DateTimePlugin.Now"',
        ),
        ("agents:\n  A:\n    instrucions: x", '3: no setting "instrucions". Did you mean "instructions"?'),
        ("agents:\n  A:\n    type: paralel", '3: no agent type "paralel". Did you mean "parallel"?'),
        ("agents:\n  A:\n    model: fats\nmodels: {fast: m}", '3: no model "fats". Did you mean "fast"?'),
        ("agents:\n  A:\n    tool_choice: always", "3: tool_choice: Input should be 'auto', 'required' or 'none'"),
        ("agents:\n  A:\n    output_schema: {type: thing}", "3: not a valid JSON Schema"),
        ("agents:\n  A:\n    instructions: {draft}", "3: instructions: expected text. Put it in quotes"),
        ("agents:\n  A:\n    instructions: {draft} is it", "3: not valid YAML: wrong indentation, or text that"),
        ("agents:\n  A: Be brief.", '2: A: expected "key: value" entries'),
        ("agents:\n  - name: A", '1: agents: expected "key: value" entries'),
        ("agents:\n  A:\n    temperature: 0", '3: "temperature" goes under "settings"'),
        ("agents:\n  A:\n    zzz: 0", '3: no setting "zzz". Choose from: type, description, examples,'),
        ("agents:\n  A:\n    tools: [Math]", '3: no agent "Math". Choose from: A. Functions go under "plugins"'),
        ("agents:\n  A:\n    sub_agents: B, C", '3: no agent "B, C". Choose from: A. Write a list in brackets'),
        ("agents:\n  A:\n    output_schema: {score: integer}", "3: this output_schema checks nothing"),
        ("agents:\n  A:\n    type: shlex:quote", '3: "shlex:quote" is not an agent'),
        ("agents:\n  A:\n    instructions: Note: this", '3: a ": " inside text'),
        ("agents:\n\tA: {}", "2: YAML is indented with spaces"),
        ("agents:\n  A: {}\n  A: {}", '3: "A" is given twice'),
        ("agents:\n  A: {}\n  B: {}", "1: A, B are all nobody's member"),
        ("agents:\n  A: {sub_agents: [B]}\n  B: {sub_agents: [A]}", "3: agents form a cycle: A -> B -> A"),
        ("agents:\n  A: {sub_agents: [B, C]}\n  B: {sub_agents: [C]}\n  C: {}", '2: "C" has two parents'),
        ("agents:\n  A: {type: loop}", '2: "members" is missing'),
        ("agents:\n  A: {}\nlimit: {}", '3: no key "limit". Did you mean "limits"?'),
        ("agents:\n  A: {}\nlimits:\n  token: 5", '4: no key "token". Did you mean "tokens"?'),
        ("agents:\n  A: {}\nlimits:\n  tokens: 0", "4: tokens: Input should be greater than 0"),
        ("models:\n  default:\n    service_id: x\nagents: {A: {}}", '3: no setting "service_id"'),
        ("agents:\n  A:\n    output_schema: {items: {$ref: '#/gone'}}", '3: the $ref "#/gone" is not in the schema'),
        ("root: B\nagents:\n  A: {}", '1: no agent "B"'),
        (
            "agents:\n  A: {}\nmodels:\n  default:\n    name: m\n    api_key: ${UNSET_KEY}",
            "6: the environment variable UNSET_KEY",
        ),
        (
            "agents:\n  A: {plugins: [OfficePlugin]}\nplugins:\n  OfficePlugin:\n    calendar: x",
            '5: no setting "calendar"',
        ),
        ("agents:\n  A: {plugins: [OfficePlugin]}\nplugins:\n  OfficePlugin: {calendars: [gone.ics]}", "4: "),
        ("agents: !!python/object/apply:os.getcwd []", "1: "),
        ("", '1: a team file is a mapping with the key "agents"'),
        (group().replace("Editor]", "Editr]"), '4: no agent "Editr". Did you mean "Editor"?'),
        (group("selection: promt"), '5: no selection "promt". Did you mean "prompt"?'),
        (group("selection:", "  type: prompt", "  fallback: Writr"), '7: no member "Writr". Did you mean "Writer"?'),
        (group("selection: {type: prompt, prompt: '{{ a + b }}'}"), "5: the prompt is not a valid template"),
        (group("termination:", "  type: any", "  of:", "    - {type: keyword}"), '8: "keyword" is missing'),
        (group("termination: {type: prompt, reducer: {type: truncate, kep: 1}}"), '5: no setting "kep"'),
        (group("until: {state: x}"), '5: no setting "until"'),
        (
            "agents:\n  S: {type: sequential, members: [A, B]}\n  A: {instructions: '{x}'}\n  B: {output_key: x}",
            '3: "A" reads the state key "x" before "B" writes it',
        ),
        (
            "agents:\n  P: {type: parallel, members: [A, B]}\n  A: {output_key: x}\n  B: {output_key: x}",
            '4: "A" and "B" run at once',
        ),
    ],
)
def test_a_mistake_is_reported_with_its_line(team_file, text, complaint):
    with pytest.raises(ConfigError) as failure:
        load_team(team_file(text))
    assert str(failure.value).startswith(f"team.yaml:{complaint}")


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(30)), "aliases"),
        ("a: &a [*a]", "alias"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60)), "nested deeper"),
        ("a: " + "[" * 100_000, "nested deeper"),
        ("#" * 1_000_001, "larger than"),
        ("agents:\n" + "".join(f"  A{n}: {{sub_agents: [A{n + 1}]}}\n" for n in range(200)), "nested deeper"),
    ],
    ids=["aliases", "self", "deep aliases", "brackets", "size", "agents"],
)
def test_a_file_past_a_limit_is_refused(team_file, text, limit):
    with pytest.raises(ConfigError, match=limit):
        load_team(team_file(text))


def test_no_break_spaces_are_named_when_a_file_does_not_parse(team_file):
    with pytest.raises(ConfigError, match="no-break spaces"):
        load_team(team_file("name:\xa0shop\nagents: {A: {}}"))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
async def test_a_file_as_people_save_and_type_it(scripted, tmp_path, encoding, newline):
    text = """\
name: 2027-01-02
state: {zip: 01234, answer: no}
agents:
  會議:
    type: group_chat
    members: 秘書
    speculate: no
    selection: round_robin
    termination: {type: keyword, keyword: yes}
  秘書:
    description:
    instructions: |
      {zip}
      {answer}
"""
    path = tmp_path / "我的 team.yaml"
    path.write_text(text, encoding, newline=newline)
    scripted.play("Yes")
    team = load_team(path, "m", scripted.url)
    assert (team.name, team.root.speculate, (await team.run("go")).reason) == ("2027-01-02", False, "completed")
    assert scripted.requests[0].system == "01234\nno\n"


async def test_the_environment_is_read_in_models_and_not_in_instructions(scripted, team_file, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    scripted.play("ok")
    await load_team(
        team_file(f"""
        models:
          default: {{name: "${{NAME:-m}}", base_url: "{scripted.url}", api_key: "${{KEY}}"}}
        agents:
          A: {{instructions: "${{KEY}}"}}
        """)
    ).run("go")
    [request] = scripted.requests
    assert (request.body["model"], request.headers["authorization"], request.system) == ("m", "Bearer secret", "${KEY}")


def test_the_model_is_the_flag_then_the_file_then_the_environment_then_the_embedded_one(team_file, monkeypatch):
    bare = team_file("agents: {A: {}}")
    named = team_file("agents: {A: {}}\nmodels: {default: {name: filed, base_url: 'http://127.0.0.1:1/v1'}}")
    assert (
        type(load_team(bare).model()).__name__ == type(load_team(named, "local").model()).__name__ == "LocalChatService"
    )
    monkeypatch.setenv("OPENAI_CHAT_MODEL_ID", "env")
    assert [load_team(*given).model().ai_model_id for given in ([bare], [named], [named, "flag"])] == [
        "env",
        "filed",
        "flag",
    ]
    assert load_team(named, "flag").model().service_url() == "http://127.0.0.1:1/v1"


async def test_agents_and_strategies_pick_models_and_the_default_selection_is_the_moderator(scripted, team_file):
    text = group("selection: {type: moderator, model: fast}").replace("Write.", "Write., model: fast")
    scripted.play("Writer", "w", "Editor", "e", "DONE")
    await load_team(team_file(text + "models: {default: big, fast: small}"), base_url=scripted.url).run("go")
    assert [it.body["model"] for it in scripted.requests] == ["small", "small", "small", "big", "small"]
    assert type(load_team(team_file(group())).root.selection_strategy).__name__ == "Moderator"


async def test_a_hosts_kernel_brings_its_model_and_only_the_plugins_that_are_named(team_file):
    from semantic_kernel.core_plugins import MathPlugin, TextPlugin

    with ScriptedServer(call("Math-Add", input=1, amount=1), "ok") as server:
        kernel = Kernel(services=[server.service()])
        kernel.add_plugins({"Math": MathPlugin(), "Text": TextPlugin()})
        await load_team(team_file("agents: {A: {plugins: [Math.Add]}}"), kernel=kernel).run("go")
    assert (server.requests[0].tools, server.requests[1].last) == (["Math-Add"], "2.0")


def test_the_published_schema_is_current_and_takes_every_sample():
    published = json.loads((Path(__file__).parents[2] / "docs/team.schema.json").read_text("utf-8"))
    assert published == TeamSpec.model_json_schema(), "write TeamSpec.model_json_schema() to docs/team.schema.json"
    for name in samples.names():
        jsonschema.validate(YamlFile(samples.locate(name)[0]).data, published)
