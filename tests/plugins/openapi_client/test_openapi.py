import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from semantic_kernel.connectors.openapi_plugin import OpenAPIFunctionExecutionParameters
from semantic_kernel.functions import KernelPlugin

from kernel_app import ConfigError, File, Team, load_team
from kernel_app.testing import call
from kernel_app_plugins.openapi import openapi_plugin

STRING = {"type": "string"}
OBJECT, BINARY = {"type": "object"}, STRING | {"format": "binary"}
KEY = "tok-123456"


class Recorder(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="surrogateescape")
        self.server.seen.append(SimpleNamespace(line=f"{self.command} {self.path}", headers=self.headers, body=body))
        status, headers, content = self.server.replies.pop(0) if self.server.replies else (200, {}, b'{"ok": true}')
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *words):
        pass


def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.seen, server.replies, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


api = pytest.fixture(serve, name="api")
other = pytest.fixture(serve, name="other")


def document(path="/things", method="get", *, components=None, **operation):
    paths = {path: {method: {"operationId": "op", "responses": {"200": {"description": "OK"}}, **operation}}}
    return {"openapi": "3.0.3", "info": {"title": "T", "version": "1"}, "paths": paths, "components": components or {}}


def parameter(name, place="query", schema=STRING, **more):
    return {"name": name, "in": place, "schema": schema, **more}


def body(schema, kind="application/json", required=True):
    return {"required": required, "content": {kind: {"schema": schema}}}


@pytest.fixture
def team_with(team_file, scripted, api):
    def load(source, **settings):
        name = team_file(json.dumps(source), "api.json").name if isinstance(source, dict) else str(source)
        plugin = {"type": "openapi", "document": name, "base_url": f"{api.url}/v1", **settings}
        text = json.dumps({"plugins": {"Api": plugin}, "agents": {"A": {"plugins": ["Api"]}}})
        return load_team(team_file(text), "scripted", scripted.url)

    return load


@pytest.fixture
def use(scripted):
    """Has the model call a function, and gives the result's event."""

    async def run(team, function="Api-op", /, **arguments):
        scripted.play(call(function, **arguments), "Done.")
        async with team:
            return next(it for it in [it async for it in team.session().stream("Go.")] if it.type == "tool_result")

    return run


def offered(scripted):
    return scripted.requests[-1].body["tools"][0]["function"]["parameters"]


async def test_the_petstore_is_called_operation_by_operation(shared_data, team_with, use, api):
    team = team_with(shared_data / "openapi/petstore-expanded.yaml", headers={"Authorization": f"Bearer {KEY}"})
    api.replies = [(200, {}, b'{"id": 7}'), (204, {}, b"")]

    assert (await use(team, "Api-find_pet_by_id", id=7)).result == {"id": 7}
    assert (await use(team, "Api-deletePet", id=7.0)).result == "HTTP 204 No Content"
    await use(team, "Api-findPets", tags=["a b", "c&d=e"], limit=2)
    await use(team, "Api-addPet", name="小白")

    assert [it.line for it in api.seen] == [
        "GET /v1/pets/7",
        "DELETE /v1/pets/7",
        "GET /v1/pets?tags=a+b&tags=c%26d%3De&limit=2",
        "POST /v1/pets",
    ]
    assert json.loads(api.seen[-1].body) == {"name": "小白"}
    assert {it.headers["Authorization"] for it in api.seen} == {f"Bearer {KEY}"}


async def test_a_key_in_the_query_is_sent_and_never_shown(shared_data, team_with, use, api, caplog):
    caplog.set_level(logging.DEBUG)
    team = team_with(shared_data / "openapi/nasa-apod.yaml", query={"api_key": KEY})
    api.replies = [(200, {}, json.dumps({"next": f"/apod?api_key={KEY}"}).encode())]

    assert (await use(team, "Api-apod", date="2019-01-02", hd=True)).result == {"next": "/apod?api_key=[hidden]"}
    assert api.seen[0].line == f"GET /v1/apod?date=2019-01-02&hd=true&api_key={KEY}"
    assert KEY not in caplog.text


async def test_form_and_multipart_bodies_are_sent_as_such(team_with, use, api):
    schema = {"properties": {"text": STRING, "tags": {"type": "array"}, "photo": STRING | {"format": "binary"}}}
    for kind in ("application/x-www-form-urlencoded", "multipart/form-data"):
        await use(team_with(document(method="post", requestBody=body(schema, kind))), text="a&b=é", tags=[1, 2])
    form, multipart = api.seen

    assert form.headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert form.body == "text=a%26b%3D%C3%A9&tags=1&tags=2"
    assert multipart.headers["Content-Type"].startswith("multipart/form-data; boundary=")
    assert 'name="text"\r\n\r\na&b=é\r\n' in multipart.body


async def test_a_body_that_is_not_a_plain_object_is_one_argument(team_with, use, api):
    await use(team_with(document(method="post", requestBody=body({"type": "array"}))), body=[1, None])
    await use(team_with(document(method="post", requestBody=body(STRING, "text/plain"))), body="Hello")

    assert [it.body for it in api.seen] == ["[1, null]", "Hello"]


async def test_an_optional_body_is_left_out_or_given_whole(team_with, use, api):
    schema = {"properties": {"a": STRING, "b": STRING}, "required": ["a"]}
    team = team_with(document(method="post", requestBody=body(schema, required=False)))

    assert (await use(team, b="x")).error == "Also give: a."
    await use(team)
    assert [it.body for it in api.seen] == [""]


async def test_arguments_of_one_name_each_keep_their_place(team_with, use, api):
    parameters = [parameter("id", "path"), parameter("id"), parameter("page[size]"), parameter("theme", "cookie")]
    source = document("/things/{id}", "post", parameters=parameters, requestBody=body({"properties": {"id": STRING}}))

    await use(team_with(source), id="1", id_query="2", id_field="3", page_size="4", theme="a; admin=1")

    assert (api.seen[0].line, api.seen[0].body) == ("POST /v1/things/1?id=2&page%5Bsize%5D=4", '{"id": "3"}')
    assert api.seen[0].headers["Cookie"] == "theme=a%3B%20admin%3D1"


@pytest.mark.parametrize(
    ("style", "value", "sent"),
    [
        ({"explode": False}, [1, 2], "q=1,2"),
        ({"style": "pipeDelimited"}, [1, 2], "q=1%7C2"),
        ({"style": "deepObject"}, {"a": 1}, "q%5Ba%5D=1"),
        ({}, {"a": 1, "b": False}, "a=1&b=false"),
    ],
)
async def test_a_query_is_written_in_the_documents_style(team_with, use, api, style, value, sent):
    await use(team_with(document(parameters=[parameter("q", schema={}, **style)])), q=value)

    assert api.seen[0].line == f"GET /v1/things?{sent}"


async def test_a_path_argument_stays_in_its_segment(team_with, use, api):
    source = document("/things/{id}/info", parameters=[parameter("id", "path")])
    strict, lenient = team_with(source), team_with(source, allow_slashes=True)

    for value in ("..", ".", "", "../admin", "a/b", "..\\admin", "//example.invalid/"):
        assert "one part of a path" in (await use(strict, id=value)).error
    assert "one part of a path" in (await use(lenient, id="a/../../b")).error
    await use(strict, id="%2e%2e?x=1#@é")
    await use(lenient, id="group/project")

    assert [it.line for it in api.seen] == [
        "GET /v1/things/%252e%252e%3Fx%3D1%23%40%C3%A9/info",
        "GET /v1/things/group%2Fproject/info",
    ]


async def test_the_model_can_neither_see_nor_set_credentials(team_with, use, api, scripted):
    headers = [parameter(name, "header") for name in ("x-api-key", "Authorization", "Host", "X-Trace")]
    source = document(parameters=[*headers, parameter("key"), parameter("filter", schema={"type": "object"})])
    team = team_with(source, headers={"X-Api-Key": KEY}, query={"key": KEY})

    assert "Additional properties" in (await use(team, **{"x-api-key": "mine"})).error
    assert "one line" in (await use(team, **{"X-Trace": "1\r\nX-Api-Key: mine"})).error
    await use(team, filter={"KEY": "mine", "a": "b"})

    assert list(offered(scripted)["properties"]) == ["X-Trace", "filter"]
    assert [(it.line, it.headers.get_all("X-Api-Key")) for it in api.seen] == [(f"GET /v1/things?a=b&key={KEY}", [KEY])]


async def test_a_refusal_reaches_the_model_without_the_key(team_with, use, api):
    api.replies = [(401, {}, f"Bad token {KEY}".encode())]

    result = await use(team_with(document(), headers={"Authorization": f"Bearer {KEY}"}))

    assert result.error == "HTTP 401 Unauthorized: Bad token [hidden]"


async def test_a_redirect_is_followed_only_within_the_api(team_with, use, api, other):
    team = team_with(document(), headers={"X-Api-Key": KEY})
    for outside in (
        f"{other.url}/v1/things",
        "/admin",
        "/v1/../admin",
        f"{api.url}/v1/../admin",
        "/v1/%2e%2e/admin",
        "/v1x",
    ):
        api.replies = [(302, {"Location": outside}, b"")]
        assert "not followed" in (await use(team)).error
    api.replies = [(307, {"Location": "/v1/things/"}, b"")]

    assert (await use(team)).result == {"ok": True}
    assert {it.line for it in api.seen} == {"GET /v1/things", "GET /v1/things/"}
    assert not other.seen


async def test_a_huge_answer_is_not_passed_on(team_with, use, api):
    team = team_with(document())
    api.replies = [(200, {}, b" " * 5_000_001)]

    assert "limit of 5,000,000 bytes" in (await use(team)).error


async def test_references_are_written_out_across_files_and_recursion(team_with, team_file, use, scripted):
    team_file("Base: {required: [id, size], properties: {id: {readOnly: true}, size: {$ref: '#/Size'}}}\n"
              "Size: {type: integer, minimum: 0, exclusiveMinimum: true}", "common.yaml")  # fmt: skip
    node = {"$ref": "#/components/schemas/Node"}
    own = {"properties": {"parent": node, "name": STRING | {"pattern": r"\p{L}+", "nullable": True}}}
    schemas = {"Node": {"type": "object", "allOf": [{"$ref": "common.yaml#/Base"}, own]}}
    team = team_with(document(method="post", requestBody=body(node), components={"schemas": schemas}))

    assert "size: 0 is less than or equal to the minimum" in (await use(team, size=0)).error
    assert offered(scripted)["required"] == ["size"]
    assert offered(scripted)["properties"] == {
        "size": {"type": "integer", "exclusiveMinimum": 0},
        "parent": {"type": "object"},
        "name": {"type": ["string", "null"]},
    }


def test_schemas_that_multiply_are_cut_short(team_file):
    def level(n):
        return {"properties": {f"p{i}": {"$ref": f"#/components/schemas/S{n + 1}"} for i in range(9)}}

    schemas = {f"S{n}": level(n) for n in range(30)} | {"S30": STRING}
    source = document(method="post", requestBody=body(level(0)), components={"schemas": schemas})

    [tool] = openapi_plugin(team_file(json.dumps(source), "api.json"), "http://127.0.0.1")

    assert len(json.dumps(tool.input_schema)) < 10_000


async def test_the_documents_own_server_is_used_when_none_is_given(team_with, use, api):
    servers = [{"url": api.url + "/{version}/", "variables": {"version": {"default": "v9"}}}]

    await use(team_with(document(operationId=None) | {"servers": servers}, base_url=None), "Api-get_things")

    assert api.seen[0].line == "GET /v9/things"


async def test_a_key_in_a_documents_address_is_not_reported(team_with, api):
    api.replies = [(404, {}, b"No /Zk81hQp0aa7X/api.json?key=tok-123456")]

    with pytest.raises(ConfigError, match=r"/\[hidden\]/api.json: HTTP 404.* No /\[hidden\]/api.json\?key=\[hidden\]"):
        await team_with(f"{api.url}/Zk81hQp0aa7X/api.json?key={KEY}").prepare()


def test_a_reference_is_relative_to_the_file_that_holds_it(team_file, tmp_path):
    (tmp_path / "parts").mkdir()
    team_file("a/b c: {properties: {size: {$ref: 'size.yaml'}}}", "parts/thing.yaml")
    team_file("{type: integer}", "parts/size.yaml")
    team_file("{type: boolean}", "size.yaml")
    schema = {"$ref": "parts/thing.yaml#/a~1b%20c", "allOf": [{"properties": {"big": {"$ref": "size.yaml"}}}]}
    source = team_file(json.dumps(document(method="post", requestBody=body(schema))), "api.json")

    [tool] = openapi_plugin(source, "http://127.0.0.1")

    assert tool.input_schema["properties"] == {"big": {"type": "boolean"}, "size": {"type": "integer"}}


async def test_a_fetched_document_cannot_send_credentials_elsewhere(team_with, use, api, other):
    settings = {"base_url": None, "headers": {"X-Api-Key": KEY}}
    api.replies = [
        (200, {}, json.dumps(it).encode()) for it in (document() | {"servers": [{"url": other.url}]}, document())
    ]

    with pytest.raises(ConfigError, match="would send your credentials"):
        await team_with(f"{api.url}/openapi.json", **settings).prepare()
    await use(team_with(f"{api.url}/openapi.json", **settings))
    other.replies = [(200, {}, json.dumps(document()).encode())]
    await use(team_with(f"{other.url}/openapi.json", headers={"X-Api-Key": KEY}))

    assert [it.line for it in api.seen[-2:]] == ["GET /things", "GET /v1/things"]
    assert [it.headers["X-Api-Key"] for it in other.seen] == [None]


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        ({"swagger": "1.2"}, {}, "not an OpenAPI 3 document"),
        ({"name": "team"}, {}, "not an OpenAPI 3 document"),
        ("missing.yaml", {}, "No such file"),
        (document(), {"base_url": None}, 'Set "base_url"'),
        (document(), {"operations": ["opp"]}, 'Did you mean "op"'),
        (document("@example.invalid/"), {}, 'must start with "/"'),
        (document(parameters=[{"name": "q"}]), {}, "GET /things: not valid OpenAPI: 'in' is missing"),
        (document(parameters=[parameter("q", style="FORM")]), {}, 'Did you mean "form"'),
        (document(parameters=[{"$ref": "#/nowhere"}]), {}, "leads nowhere"),
        (document(parameters=[{"$ref": "#anchor"}]), {}, "leads nowhere"),
        (document(parameters=[{"$ref": "#/openapi/x"}]), {}, "leads nowhere"),
        (document(parameters=[{"$ref": "gone.yaml"}]), {}, "gone.yaml: No such file"),
        (document(parameters=[{"$ref": "#/paths/~1things/get/parameters/0"}]), {}, "in a circle"),
        (document(parameters=[{"$ref": "../outside.yaml"}]), {}, "not to a file in"),
        (document(parameters=[{"$ref": "http://127.0.0.1/a.yaml"}]), {}, "not to a file in"),
        (document(method="post", requestBody=body(OBJECT, "text/xml")), {"operations": ["op"]}, "its body is text/xml"),
        (document() | {"paths": {f"/p{n}": {"get": {}} for n in range(5001)}}, {}, "limit of 5,000 operations"),
    ],
)
def test_a_mistake_is_refused_at_load_with_its_cause(team_with, source, settings, cause):
    with pytest.raises(ConfigError, match=rf"team\d*\.yaml:1: .*{cause}"):
        team_with(source, **settings)


async def test_semantic_kernels_own_openapi_plugin_works(chat_agent, use, api):
    source = document(parameters=[parameter("service")]) | {"servers": [{"url": api.url}]}
    settings = OpenAPIFunctionExecutionParameters(server_url_validation_allowed_base_urls=[api.url])
    plugin = KernelPlugin.from_openapi("Api", openapi_parsed_spec=source, execution_settings=settings)

    assert (await use(Team(chat_agent(plugins=[plugin])), service="mail")).result == '{"ok": true}'
    assert api.seen[0].line == "GET /things?service=mail"


async def test_a_decimal_is_a_multiple_by_its_digits(team_with, use, api):
    team = team_with(document(parameters=[parameter("price", schema={"type": "number", "multipleOf": 0.01})]))

    assert "not a multiple of 0.01" in (await use(team, price=19.995)).error
    await use(team, price=19.99)
    assert [it.line for it in api.seen] == ["GET /v1/things?price=19.99"]


@pytest.mark.parametrize(
    ("path", "declared", "arguments", "sent"),
    [
        ("/a?action=list", [parameter("n")], {"n": "1"}, "/a?action=list&n=1"),
        ("/a?action=list", [parameter("action", required=True)], {}, "/a?action=list"),
        ("/a?action=list", [parameter("f", schema={})], {"f": {"Action": "drop"}}, "/a?action=list"),
        ("/a/{id}?uploads#tag", [], {"id": "?"}, "/a/%3F?uploads"),
        ("/a?x=1&q={text}", [parameter("text", "path")], {"q": "a&x=2"}, "/a?x=1&q=a%26x%3D2"),
        ("/{user}/mail", [parameter("user", "path", {"default": "me"}, required=True)], {}, "/me/mail"),
        ("/{user}/mail", [parameter("user", "path", {"default": "me"})], {"user": "ann"}, "/ann/mail"),
        (
            "/a",
            [parameter("v", schema={"default": 2}, required=True), parameter("n", schema={"default": 9})],
            {},
            "/a?v=2",
        ),
    ],
)
async def test_a_paths_own_query_and_defaults_are_sent(team_with, use, api, path, declared, arguments, sent):
    await use(team_with(document(path, parameters=declared)), **arguments)

    assert api.seen[0].line == f"GET /v1{sent}"


@pytest.mark.parametrize(
    ("kinds", "settings", "accept"),
    [
        (["application/xml", "application/vnd.x+json", "application/json"], {}, "application/json"),
        (["application/vnd.api+json"], {}, "application/vnd.api+json"),
        (["text/csv", "text/plain"], {}, "text/csv, text/plain"),
        ([], {}, "*/*"),
        (["application/json"], {"headers": {"accept": "text/mine"}}, "text/mine"),
    ],
)
async def test_the_answer_is_asked_for_in_a_declared_type(team_with, use, api, kinds, settings, accept):
    responses = {"200": {"content": {it: {} for it in kinds}}, "404": {"content": {"application/problem+json": {}}}}

    await use(team_with(document(responses=responses), **settings))

    assert api.seen[0].headers.get_all("Accept") == [accept]


@pytest.mark.parametrize(
    "schema",
    [
        {"nullable": True, "oneOf": [STRING, {"type": "integer"}]},
        {"nullable": True, "type": "string", "anyOf": [STRING]},
        {"nullable": True, "allOf": [STRING | {"enum": ["a"]}]},
        {"oneOf": [STRING | {"nullable": True}, {"type": "integer", "nullable": True}]},
        {"oneOf": [STRING, {"type": "null"}]},
    ],
)
async def test_null_is_sent_where_it_is_allowed(team_with, use, api, schema):
    team = team_with(document(method="post", requestBody=body({"properties": {"owner": schema}})))

    assert (await use(team, owner=[])).error
    await use(team, owner=None)
    assert [it.body for it in api.seen] == ['{"owner": null}']


async def test_names_with_signs_keep_their_meaning(team_with, use, api, scripted):
    names = "Sent<", "Sent", "Sent>", "size>=", "$top", "top"

    await use(team_with(document(parameters=[parameter(it) for it in names])), Sent_less_than="1", top="2")

    shown = offered(scripted)["properties"]
    assert list(shown) == ["Sent_less_than", "Sent", "Sent_greater_than", "size_at_least", "top_query", "top"]
    assert shown["top_query"]["description"] == 'Sent as "$top".'
    assert api.seen[0].line == "GET /v1/things?Sent%3C=1&top=2"


async def test_a_path_argument_marked_as_several_segments_keeps_its_slashes(team_with, use, api):
    team = team_with(document("/files/{path}", parameters=[parameter("path", "path", **{"x-multi-segment": True})]))

    for value in ("a/../../admin", "/a", "a//b", "a\\..\\b"):
        assert "no part is empty" in (await use(team, path=value)).error
    await use(team, path="docs/read me?.md")
    await use(team, path="")

    assert [it.line for it in api.seen] == ["GET /v1/files/docs/read%20me%3F.md", "GET /v1/files/"]


def test_an_operation_that_cannot_be_offered_does_not_stop_the_rest(team_file, caplog):
    source = document()
    source["paths"] |= document("/xml", "post", operationId="xml", requestBody=body(OBJECT, "application/xml"))["paths"]
    source["paths"] |= document("/bad", operationId="bad", parameters=[{"$ref": "#/nowhere"}])["paths"]
    path = team_file(json.dumps(source), "api.json")

    for listed in (None, ["op", "xml"]):
        assert [it.title for it in openapi_plugin(path, "http://127.0.0.1", operations=listed)] == ["op"]
    assert "POST /xml: its body is application/xml" in caplog.text
    assert "leads nowhere. That operation is left out." in caplog.text
    with pytest.raises(ConfigError, match="leads nowhere"):
        openapi_plugin(path, "http://127.0.0.1", operations=["op", "bad"])


def test_megabytes_of_yaml_with_over_a_thousand_operations_load(team_file):
    paths = "".join(f"  /p{n}:\n    get: {{description: {'word ' * 250}}}\n" for n in range(1300))

    assert len(openapi_plugin(team_file(f"openapi: 3.0.0\npaths:\n{paths}", "api.yaml"), "http://127.0.0.1")) == 1300


def test_yaml_is_read_as_version_1_2_with_its_aliases(team_file):
    text = """
        openapi: 3.0
        x-base: &base {in: query, name: other}
        paths:
          /a:
            get:
              parameters: [{<<: *base, name: q, schema: {enum: [no, 2020-01-02, 007, 1:30, '1', 1, 1e3, True, ~]}}]
              responses: {200: {}}
    """

    [tool] = openapi_plugin(team_file(text, "api.yaml"), "http://127.0.0.1")

    assert tool.input_schema["properties"]["q"]["enum"] == ["no", "2020-01-02", "007", "1:30", "1", 1, 1000, True, None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\na: 2", ':2: "a" is given twice'),
        ("a: [1", "not valid YAML"),
        ("\n<!DOCTYPE html>\n<title>Swagger UI</title>", "is a web page"),
        ("a: &a [*a]", "stands for nothing"),
        ("a: 1\n---\nb: 2", "a second YAML document"),
        ("a:\n\tb: 1", "not tabs"),
        ("```yaml\na: 1\n```", "Markdown fence"),
        ("[" * 200 + "]" * 200, "limit of 100 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "limit of 2,000,000"),
    ],
    ids=lambda it: it[:20],
)
def test_wrong_yaml_is_refused_with_its_cause(team_file, text, cause):
    with pytest.raises(ConfigError, match=cause):
        openapi_plugin(team_file(text, "api.yaml"))


async def test_swagger_2_is_called_as_it_describes(team_with, use, api, scripted):
    def given(name, place, kind="string", **more):
        return {"name": name, "in": place, "type": kind, **more}

    lists = [given(how, "query", "array", items=STRING, collectionFormat=how) for how in ("csv", "multi", "pipes")]
    pet = {"name": "pet", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Pet"}}
    source = {
        "swagger": "2.0",
        **{"schemes": ["http"], "host": api.url.removeprefix("http://"), "basePath": "/v2"},
        "produces": ["application/xml", "application/json"],
        "securityDefinitions": {"key": {"type": "apiKey", "in": "query", "name": "key"}},
        "definitions": {"Pet": {"properties": {"name": STRING | {"x-nullable": True}}}},
        "parameters": {"id": given("id", "path", "integer", required=True)},
        "paths": {
            "/pets": {"get": {"parameters": [*lists, given("key", "query")]}, "post": {"parameters": [pet]}},
            "/pets/{id}": {
                "parameters": [{"$ref": "#/parameters/id"}],
                "post": {"parameters": [given("n", "formData")]},
            },
        },
    }
    team = team_with(source, base_url=None)

    await use(team, "Api-get_pets", csv=["a", "b"], multi=["a", "b"], pipes=["a", "b"])
    await use(team, "Api-post_pets", name=None)
    await use(team, "Api-post_pets_id", id=7, n="a b")

    assert "not of type 'integer'" in (await use(team, "Api-post_pets_id", id="seven")).error
    assert "key" not in offered(scripted)["properties"]
    assert {it.headers["Accept"] for it in api.seen} == {"application/json"}
    assert [(it.line, it.body) for it in api.seen] == [
        ("GET /v2/pets?csv=a,b&multi=a&multi=b&pipes=a%7Cb", ""),
        ("POST /v2/pets", '{"name": null}'),
        ("POST /v2/pets/7", "n=a+b"),
    ]


@pytest.mark.parametrize(
    ("headers", "content", "kept"),
    [
        ({"Content-Type": "application/zip"}, b"PK", b"PK"),
        ({"Content-Type": "application/octet-stream"}, b"\xff\x01", b"\xff\x01"),
        ({"Content-Type": "application/octet-stream"}, b"\0\x01", b"\0\x01"),
        ({"Content-Type": "text/csv", "Content-Disposition": "attachment"}, f"a,{KEY}".encode(), b"a,[hidden]"),
    ],
)
async def test_a_binary_answer_or_a_download_is_a_file(team_file, api, headers, content, kept):
    [tool] = openapi_plugin(team_file(json.dumps(document("/a.bin")), "api.json"), api.url, {"X-Key": KEY})
    api.replies = [(200, headers, content)]

    assert await tool.body({}, None, None) == File("a.bin", kept)


async def test_a_downloads_name_chooses_no_folder(team_with, use, api):
    api.replies = [(200, {"Content-Type": "text/csv", "Content-Disposition": 'attachment; filename="../q.csv"'}, b"a")]

    assert [it.name for it in (await use(team_with(document()))).files] == ["q.csv"]


@pytest.fixture
def upload(team_with, scripted):
    async def run(source, **arguments):
        scripted.play(call("Api-op", **arguments), "Done.")
        async with team_with(source) as team:
            await team.session().run("Go.", files=[File("a é.bin", b"\0\xff"), File("b.csv", "x,y")])
        return scripted.requests[-1].last

    return run


@pytest.mark.parametrize(
    ("kind", "sent"), [("application/octet-stream",) * 2, ("*/*", "text/csv"), ("text/*", "text/csv")]
)
async def test_a_sessions_file_is_uploaded_as_the_body(upload, api, kind, sent):
    source = document(method="post", requestBody=body(BINARY, kind))

    assert "b.csv" in await upload(source, body="/etc/b.cvs")
    await upload(source, body="b.csv")
    assert [(it.headers["Content-Type"], it.body) for it in api.seen] == [(sent, "x,y")]


@pytest.mark.parametrize("file", [BINARY, {"type": "file"}, {"contentMediaType": "application/octet-stream"}])
async def test_a_sessions_files_are_uploaded_in_a_form(upload, api, file):
    fields = {"main": file, "more": {"type": "array", "items": file}, "note": STRING}
    schema = {"schema": {"properties": fields, "required": ["main"]}}
    content = {"application/json": schema, "multipart/form-data": schema}

    await upload(document(method="post", requestBody={"content": content}), main="a é.bin", more=["b.csv"], note="Hi")

    [sent] = [it.body for it in api.seen]
    assert 'name="main"; filename="a é.bin"\r\n\r\n\0\udcff\r\n' in sent
    assert 'name="more"; filename="b.csv"\r\n\r\nx,y\r\n' in sent
    assert 'name="note"\r\n\r\nHi\r\n' in sent


async def test_a_field_name_from_the_model_cannot_add_a_header_to_its_part(team_with, use, api):
    team = team_with(document(method="post", requestBody=body(OBJECT, "multipart/form-data")))

    await use(team, body={'a"; filename="x': "1"})
    refused = await use(team, body={"a\r\nX: y": "1"})

    assert 'name="a\\"; filename=\\"x"' in api.seen[0].body
    assert refused.error
    assert not any("X: y" in it.body for it in api.seen)


async def test_an_optional_upload_as_fastapi_declares_it_sends_the_file(upload, api):
    def optional(schema):
        return {"anyOf": [schema, {"type": "null"}]}

    fields = {"main": optional(BINARY), "more": optional({"type": "array", "items": BINARY})}
    source = document(method="post", requestBody=body({"properties": fields}, "multipart/form-data"))

    await upload(source, main="b.csv", more=["b.csv"])

    assert api.seen[0].body.count('filename="b.csv"\r\n\r\nx,y') == 2


async def test_a_post_whose_redirect_is_refused_is_not_reported_as_undone(team_with, use, api, other):
    api.replies.append((303, {"Location": f"{other.url}/thanks"}, b""))

    result = await use(team_with(document(method="post")))

    assert "may still take effect" in result.error
    assert not other.seen
