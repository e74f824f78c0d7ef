import pytest

SHOP = "class Shop:\n    @__import__('kernel_app').tool\n    def refund(self, amount: int): ...\ndef two(a, b): ..."
FLOWS = """
state: {topics: [a]}
agents:
  All: {type: sequential, members: [Clerk, Research, Polish, Gate]}
  Clerk:
    plugins: [shop.py:Shop]
    ask_user: true
    transfer_to: [Billing, Publish]
    approve: [{function: Shop.refund, argument: amount, at_least: 100}]
  Billing: {}
  Research: {type: map, over: topics, as: topic, member: Worker, concurrency: 2}
  Worker: {retry: 2}
  Polish: {type: loop, members: [Critic], until: {state: score, at_least: 8}, max_iterations: 3, on_exhausted: fail}
  Critic: {output_key: score, retry: {times: 1}}
  Gate: {type: switch, cases: [{state: score, equals: 'a"|b', to: Publish}], otherwise: Editor}
  Publish: {tools: [Printer]}
  Printer: {}
  Editor: {type: human, choices: [keep, bin]}
"""


@pytest.fixture
def check(command, team_file, scripted):
    team_file(SHOP, "shop.py")
    return lambda text, *flags: command(
        "check", team_file(text, "t.yaml"), "--model=m", "--base-url", scripted.url, *flags
    )


def test_the_tree_shows_each_flow_and_where_a_person_comes_in(check):
    assert check(FLOWS).out.splitlines() == [
        "All (sequential)",
        "├── Clerk (chat; Shop; may ask the user; approval for Shop.refund if amount is at least 100)",
        "│   ├── Billing (chat, by transfer)",
        "│   └── Publish (chat, by transfer)",
        "├── Research (map; over topics; 2 at a time)",
        "│   └── each topic: Worker (chat; 2 retries)",
        "├── Polish (loop; until score is at least 8; at most 3 passes, then fails)",
        "│   └── Critic (chat; 1 retry; writes score)",
        "└── Gate (switch)",
        '    ├── score is a"|b: Publish (chat)',
        "    │   └── Printer (chat, by tool)",
        "    └── otherwise: Editor (human; chooses keep / bin)",
    ]


def test_the_diagram_has_conditions_on_its_arrows_and_each_agent_once(check):
    lines = [line.strip() for line in check(FLOWS, "--mermaid").out.splitlines()]
    assert {
        "a1 -. transfer .-> a3",
        'a4 -->|"each topic"| a5',
        'a8{"Gate<br>switch"}',
        'a8 -->|"score is a#34;#124;b"| a3',
        "a3 -. tool .-> a9",
        'a8 -->|"otherwise"| a10',
    } <= set(lines)
    assert sum("Publish" in line for line in lines) == 1


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ("type: map|over: xs|member: [W, W]", "8: member names one agent. Put several in a sequential agent"),
        ("type: map|over: xs|member: W|as: my item", "9: as is the name of a state key"),
        (
            "type: map|over: ys|member: W",
            '5: "T" reads the state key "ys" but nothing writes it. Give it as initial state.\n',
        ),
        (
            "type: switch|cases:|  - {state: xs, to: W}|  - {state: xs, atleast: 3, to: W}",
            '9: no key "atleast". Did you mean "at_least"?',
        ),
        (
            "type: switch|cases: [{state: xs, to: W}]|default: W",
            '8: no setting "default". Choose from: type, description,',
        ),
        ("type: loop|members: [W]|until: {state: xs, atmost: 1}", '8: no key "atmost". Did you mean "at_most"?'),
        (
            "type: loop|members: [W]|ask_user: true",
            '8: no setting "ask_user" for a loop agent. It goes with "type: chat"',
        ),
        (
            "on_exhausted: fail",
            '6: no setting "on_exhausted" for a chat agent. It goes with "type: group_chat" or "type: loop"',
        ),
        ("type: sequential|members: [W]|model: big", '8: no setting "model" for a sequential agent. It goes with'),
        ("type: a2a|ulr: x", '7: no setting "ulr". Did you mean "url"?'),
        ("type: human|members: [W]", '7: a human has a "question", and no "members"'),
        ("type: human|instructions: Hello", '7: a human has a "question", and no "instructions"'),
        ("retry: {time: 2}", '6: no key "time". Did you mean "times"?'),
        ("retry:|  times: 2|  backoff: -1", "8: backoff: Input should be greater than or equal to 0"),
        ("retry: twice", "6: retry is a number, or {times: 2, backoff: 0.5}"),
        (
            "approve:|  - Shop|  - {function: Shop.refund, argument: amount, above: 1}",
            '8: no key "above". Choose from: equals, at_least, at_most, function, argument',
        ),
        ("approve:|  - Shop|  - {function: Shop.refund, at_least: 1}", '8: "argument" is missing'),
        ("instructions_from: shop.py:two", "6: instructions_from names a function that takes the run alone"),
    ],
)
def test_a_mistake_in_a_flow_is_reported_with_its_line_cause_and_fix(check, lines, error):
    keys = "".join(f"    {line}\n" for line in lines.split("|"))
    result = check(f"root: T\nstate: {{xs: [1]}}\nagents:\n  W: {{}}\n  T:\n{keys}")
    assert result.code == 2 and f"t.yaml:{error}" in result.err
