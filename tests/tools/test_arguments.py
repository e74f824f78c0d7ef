import json
import math
import sqlite3
import threading
from collections import ChainMap, deque
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID

import numpy as np
import pytest
from pydantic import BaseModel, ConfigDict, Field, model_validator

from kernel_app import ConfigError, Host, Kernel, Run, Tool, ToolError, tool
from kernel_app.schemas.arguments import parse_arguments
from kernel_app.values import jsonable


class Line(BaseModel):
    weight: float = 0
    price: Decimal = Decimal(0)
    tags: list[str] = []


def measure(x: float = math.inf, lines: list[Line] = (), extra: Any = None, size: float | Literal["auto"] = 0):
    return "ran"


async def give_back(arguments, run):
    return arguments


def checked(function, written):
    made = function if isinstance(function, Tool) else Tool.from_function(function)
    logged = json.dumps(parse_arguments(written, made.input_schema), allow_nan=False)
    return made.check(json.loads(logged))


@pytest.mark.parametrize(
    ("written", "where"),
    [
        ('{"x": 1e999}', "x"),
        ("{x: -1e999,}", "x"),
        ('{"x": NaN}', "x"),
        ('{"x": "inf"}', "x"),
        ('{"x": "1e999"}', "x"),
        ('{"x": 1' + "0" * 400 + "}", "x"),
        ('{"size": "-Infinity"}', "size"),
        ('{"lines": [{"weight": "NaN"}]}', "lines.0.weight"),
        ('{"lines": "[{\\"price\\": 1e999}]"}', "lines.0.price"),
        ('{"extra": {"a": [1e999]}}', "extra.a.0"),
    ],
)
def test_a_number_that_is_not_finite_is_a_wrong_argument(written, where):
    with pytest.raises(ToolError, match=f"^{where}: Input should be a finite number"):
        checked(measure, written)


@pytest.mark.parametrize("function", [measure, Tool.from_schema("f", "", {}, give_back)])
async def test_infinity_reaches_neither_the_log_nor_the_model(attempt, function):
    seen = await attempt(function, '{"x": 1e999}')
    assert "x: Input should be a finite number" in seen.error
    assert "Infinity" not in json.dumps([seen.logged, json.loads(seen.history), seen.schema])


def test_text_that_spells_infinity_is_still_text():
    def greet(name: str, either: float | str, anything): ...

    given = {"name": "Nan", "either": "inf", "anything": "Infinity"}
    assert checked(greet, json.dumps(given)) == given


@pytest.mark.parametrize("digits", ["1.000000000000000001", "19.90", "100.0", "0.1", "12345678901234567890123.45", "7"])
@pytest.mark.parametrize("form", ['{"a": %s, "b": [{"price": %s}]}', "{a: %s, 'b': [{price: '%s'}],}"])
def test_a_decimal_keeps_every_digit(digits, form):
    def pay(a: Decimal | None, b: list[Line]): ...

    got = checked(pay, form % (digits, digits))
    assert (str(got["a"]), str(got["b"][0].price)) == (digits, digits)


async def test_a_decimal_keeps_every_digit_through_a_pause(attempt):
    @tool(approval=True)
    def pay(amount: Decimal, rate: float | str, version: str):
        return [str(amount), rate, version]

    seen = await attempt(pay, '{"amount": 1.000000000000000001, "rate": 0.50, "version": 3.10}')
    assert (seen.waited, seen.result) == (True, ["1.000000000000000001", 0.5, "3.10"])


class Colour(Enum):
    RED = "red"


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date
    colour: Colour
    at: tuple[int, int]
    id: UUID
    count: int


class Prepared(Strict):
    @model_validator(mode="before")
    @classmethod
    def _prepare(cls, data):
        return data


@pytest.mark.parametrize("model", [Strict, Prepared])
def test_a_strict_model_takes_json_forms_and_stays_strict(model):
    def book(it: model): ...

    given = {"day": "2027-01-02", "colour": "red", "at": [1, 2], "id": str(UUID(int=1)), "count": 1}
    got = checked(book, json.dumps({"it": given}))["it"]
    assert (got.day, got.colour, got.at, got.id) == (date(2027, 1, 2), Colour.RED, (1, 2), UUID(int=1))
    with pytest.raises(ToolError, match=r"^it\.count: Input should be a valid integer$"):
        checked(book, json.dumps({"it": given | {"count": "1"}}))


def test_an_optional_parameter_keeps_its_description():
    def find(a: Annotated[str, "First."] | None, b: Annotated[int, Field(description="Second.")] | None = None): ...

    fields = Tool.from_function(find).input_schema["properties"]
    assert [it["description"] for it in fields.values()] == ["First.", "Second."]


async def test_numpy_values_are_results_and_state(attempt):
    def stats(run: Run):
        run.state["counts"] = np.arange(2)
        return {"mean": np.float32(0.1), "ok": np.bool_(True), np.int64(3): np.eye(1), "state": run.state["counts"]}

    assert (await attempt(stats)).result == {"mean": 0.1, "ok": True, "3": [[1.0]], "state": [0, 1]}
    odd = [np.array([np.nan]), np.longdouble(1.5), np.datetime64("2027-01-02", "ns"), np.timedelta64(10**9, "ns")]
    assert jsonable(odd) == [["NaN"], 1.5, "2027-01-02T00:00:00.000000000", "PT1S"]


async def test_parameters_can_be_positional_only(attempt):
    async def scale(run: Run, n: int, user: Annotated[str, Host()] = "nobody", by: int = 2, /, *, plus: int = 0):
        return [n * by + plus, user, run.state["k"]]

    assert (await attempt(scale, '{"n": 3, "plus": 1}', state={"k": 0})).result == [7, "nobody", 0]


class Stop:
    city: Annotated[str, "Where."]
    nights: int = 1


class Point:
    def __init__(self, x: float, y: float = 0):
        self.x, self.y = x, y


class Trip:
    start: date
    stops: list[Stop]

    def __init__(self, start, stops, home: Point | None = None):
        self.start, self.stops, self.home = start, stops, home

    def nights(self):
        return sum(it.nights for it in self.stops)


async def test_a_plain_annotated_class_is_built(attempt):
    def plan(trip: Trip):
        return [trip.start.year, trip.nights(), type(trip.stops[0]).__name__, trip.home.x]

    trip = {"start": "2027-01-02", "stops": [{"city": "A"}, {"city": "B", "nights": "2"}], "home": {"x": 1}}
    seen = await attempt(plan, json.dumps({"trip": trip}))
    assert seen.result == [2027, 3, "Stop", 1]
    assert seen.fields["trip"]["properties"]["stops"]["items"]["properties"]["city"]["description"] == "Where."
    assert "trip.stops.0.city: Field required" in (await attempt(plan, '{"trip": {"stops": [{}]}}')).error


class Database:
    dsn: str

    def close(self): ...


class Mailer:
    def __init__(self, host: str): ...

    def send(self): ...


@pytest.mark.parametrize("kind", [sqlite3.Connection, threading.Thread, Database, Mailer, list[Database]])
def test_a_connection_without_host_is_refused_at_load(kind):
    def query(database: kind): ...

    with pytest.raises(ConfigError, match=r'"query" cannot be a tool.*Host\(\)'):
        Tool.from_function(query)


async def test_a_host_can_pass_objects_through_semantic_kernels_invoke():
    def same(line: Line, stop: Stop, lock: Any):
        return line, stop, lock

    given = {"line": Line(), "stop": Stop(), "lock": threading.Lock()}
    assert (await Kernel().invoke(Tool.from_function(same), **given)).value == tuple(given.values())


def file(tags: list[str], line: Line | None = None, limit: int = 5, note: str | None = "none"):
    return {"tags": tags, "line": line and line.tags, "limit": limit, "note": note}


FILE = {
    "properties": {
        "tags": {"type": "array"},
        "line": {"allOf": [{"$ref": "#/definitions/line"}]},
        "limit": {"type": "integer"},
        "note": {"oneOf": [{"type": "string"}], "nullable": True},
    },
    "required": ["tags"],
    "definitions": {"line": {"type": "object", "properties": {"tags": {"type": "array"}, "weight": {"enum": [1]}}}},
}


@pytest.mark.parametrize("function", [file, Tool.from_schema("file", "", FILE, give_back)])
async def test_json_text_and_a_null_with_one_meaning_are_taken(attempt, function):
    line = json.dumps({"tags": '["b"]', "weight": None})
    seen = await attempt(function, json.dumps({"tags": '["a"]', "line": line, "limit": None, "note": None}))
    assert seen.logged == [{"tags": ["a"], "line": {"tags": ["b"]}, "note": None}] * 2
    assert (seen.result["tags"], seen.result["note"], seen.result.get("limit", 5)) == (["a"], None, 5)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ({"type": ["array", "string"]}, "[1]"),
        ({}, "[1]"),
        ({"$ref": "#/nowhere"}, "[1]"),
        ({"type": "array"}, '{"a": 1}'),
        ({"type": "array"}, "[1, 2"),
        ({"type": "array"}, None),
        ({"type": "array", "items": {"type": "integer"}}, [None]),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, {"a": None}),
    ],
)
def test_a_value_with_another_meaning_or_none_is_left_as_it_is(field, value):
    schema = {"properties": {"it": field}, "required": ["it"]}
    assert parse_arguments(json.dumps({"it": value}), schema) == {"it": value}


class Leaf(BaseModel):
    kind: Literal["leaf"]
    holds: str


class Branch(BaseModel):
    kind: Literal["branch"]
    holds: list["Branch | Leaf"]


def test_repairs_follow_recursive_schemas_and_tagged_unions():
    def walk(tree: Branch | Leaf): ...

    inner = json.dumps([{"kind": "leaf", "holds": "[1]"}])
    tree = {"kind": "branch", "holds": [{"kind": "branch", "holds": inner}]}
    assert checked(walk, json.dumps({"tree": tree}))["tree"].holds[0].holds[0].holds == "[1]"


def spoil(rows: list, extra: Any):
    rows[0]["n"].append(threading.Lock())
    extra.clear()
    return "ran"


async def spoil_by_schema(arguments, run):
    return spoil(**arguments)


@pytest.mark.parametrize("function", [spoil, Tool.from_schema("spoil", "", {}, spoil_by_schema)])
async def test_a_function_that_changes_its_arguments_cannot_change_the_log(attempt, function):
    sent = {"rows": [{"n": [1]}], "extra": {"a": 1}}
    seen = await attempt(function, json.dumps(sent))
    assert (seen.result, seen.logged, json.loads(seen.history)) == ("ran", [sent] * 2, sent)
    assert (await seen.session.run("again")).reason == "completed"


@pytest.mark.parametrize(("written", "number"), [("9007199254740993.0", 2**53 + 1), ("-1e23", -(10**23))])
def test_a_large_integer_that_is_written_with_a_point_or_exponent_keeps_its_digits(written, number):
    def count(n: int): ...

    assert checked(count, f'{{"n": {written}}}') == {"n": number}


def test_the_standard_librarys_other_collections_are_json_data():
    sizes = {"tea": 2}
    given = [deque([1]), range(2), sizes.keys(), sizes.values(), sizes.items(), ChainMap(sizes)]
    assert jsonable(given) == [[1], [0, 1], ["tea"], [2], [["tea", 2]], sizes]


def test_a_reference_that_a_functions_schema_has_lost_takes_anything():
    schema = {"properties": {"order": {"$ref": "#/$defs/Order"}, "count": {"type": "integer"}}}
    check = Tool.from_schema("send", "", schema, None).check
    assert check({"order": {"id": 7}}) == {"order": {"id": 7}}
    with pytest.raises(ToolError, match="count"):
        check({"order": 7, "count": "many"})
