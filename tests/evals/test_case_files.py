import pytest

from kernel_app import ConfigError, read_cases


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_cases(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,agent,lang\n"明天, 開會",Office,zh\n'),
        ("a.CSV", "\ufeffText;AGENT;lang\r\n明天, 開會;Office;zh\r\n;;\r\n"),
        ("a.csv", "sep=;\nOur cases;;\n\n text ; agent ;lang;\n\n明天, 開會 ; Office ;zh;\n"),
        ("a.tsv", "lang\tagent\ttext\rzh\tOffice\t明天, 開會"),
        ("a.yaml", "# Ours\n- Text: 明天, 開會\n  agent: Office\n  lang: zh\n"),
        ("案例.jsonl", '\ufeff\r\n{"Text": "明天, 開會", "agent": "Office", "lang": "zh", "function": null}\r\n\r\n'),
    ],
)
def test_files_as_people_save_them_give_the_same_case(read, name, content):
    [case] = read(name, content)
    assert (case.text, case.agent, case.extra) == ("明天, 開會", "Office", {"lang": "zh"})


def test_cells_hold_json_and_line_breaks(read):
    rows = 'text,function,arguments,calls,contains\n"a\nb",Add,"{""n"": 1}",,"[""x"", ""y""]"\nc,,,[],[1] 42\n'
    first, second = read("a.csv", rows)
    assert (first.text, first.arguments, first.calls, first.contains) == ("a\nb", {"n": 1}, None, ["x", "y"])
    assert (second.calls, second.contains, second.place[-7:]) == ([], ["[1] 42"], "a.csv:4")


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.csv", "question,agent\nHi,A", 'no column is headed "text"'),
        ("a.csv", "text,expected\nHi,A", "no case expects anything"),
        ("a.csv", "text,agent\n", "no cases"),
        ("a.csv", "text,agent\nHi, you,A", "a.csv:2: more cells than headings"),
        ("a.csv", 'text,agent\nHi,A\n"Bye,A\nSo,B', "a.csv:3: .* quote left open"),
        ("a.csv", "text,agent\n,A", 'a.csv:2: the case has no "text"'),
        ("a.csv", "text,agent,Agent\nHi,A,B", '"agent" is given twice'),
        ("a.csv", "text,state\nHi,score=1", "a.csv:2: state: it must be JSON"),
        ("a.csv", "text,agent\nHi,A".encode("utf-16"), "Save it as UTF-8"),
        ("a.jsonl", '{"text": "Hi", "agent": "A"}\n{"text": ', "a.jsonl:2: .* one JSON object on each line"),
        ("a.yml", "- {text: Hi, agent: A}\n- Bye", "a.yml:2: write a list of cases"),
        ("a.jsonl", '["Hi", "A"]', "each line must be one JSON object"),
        ("a.jsonl", '{"text": "Hi", "arguments": {"n": 1}}', 'needs a "function"'),
        ("a.jsonl", '{"text": "Hi", "calls": [{"function": "F", "args": {}}]}', "calls.0.args"),
        pytest.param("a.jsonl", "[" * 100_000, "recursion limit", id="deep"),
        pytest.param("a.jsonl", "{}\n" * 100_001, "limit of 100,000 cases", id="many"),
        pytest.param("a.jsonl", b" " * 20_000_001, "limit of 20 MB", id="large"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, name, content, complaint):
    with pytest.raises(ConfigError, match=complaint):
        read(name, content)


def test_public_routing_sets_load_with_their_other_columns(shared_data):
    cases = read_cases(shared_data / "routing-xsid/test.jsonl")
    assert len(cases) == 646
    assert {case.extra["lang"] for case in cases} == {"en", "zh-CN", "ja"}


def test_a_heading_that_is_nearly_an_expectation_is_reported(read, caplog):
    read("a.csv", "text,agent,contain,expected_function,context,status,lang\nHi,A,x,F,y,z,en\n")
    assert [it.message.split('"')[1::2] for it in caplog.records] == [
        ["contain", "contains"],
        ["expected_function", "function"],
    ]
