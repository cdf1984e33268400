"""What `check`, `diff` and the generated tests report when a manifest and its API drift apart."""

import json
from functools import reduce

import pytest

import mcpgen
from support.suites import run_suite

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def record(**properties):
    return {"type": "object", "properties": properties}


def operation(name, schema, status="200", **query):
    reply = {"description": "", "content": {"application/json": {"schema": schema}}}
    parameters = [{"name": key, "in": "query", "schema": each} for key, each in query.items()]
    return {"operationId": name, "parameters": parameters, "responses": {status: reply}}


BODY = {"required": True, "content": {"application/json": {"schema": ref("Draft")}}}
API = {
    "openapi": "3.1.0",
    "info": {"title": "Notes", "version": "1"},
    "servers": [{"url": "http://127.0.0.1:9"}],
    "paths": {
        "/notes": {
            "get": operation("listNotes", ref("Page"), ticket=NUMBER, after=TEXT, sort={"enum": ["new", "old"]}),
            "post": operation("addNote", ref("Note")) | {"requestBody": BODY},
        },
        "/exports": {"post": operation("startExport", record(job=record(key=TEXT)), "202")},
        "/export": {"get": operation("getExport", ref("Export"), key=TEXT)},
    },
    "components": {
        "schemas": {
            "Page": record(results={"type": "array", "items": ref("Note")}, next=TEXT),
            "Note": {
                "allOf": [
                    record(id=NUMBER, parent=ref("Note"), extra={"type": "object"}, size=NUMBER),
                    record(
                        author={"oneOf": [record(login=TEXT), record(bot=TEXT), TEXT, {"type": "null"}]},
                        links={"additionalProperties": record(href=TEXT)},
                        open=record(a=TEXT) | {"additionalProperties": True},
                    ),
                ]
            },
            "Draft": record(text=TEXT, place=record(line=NUMBER)) | {"required": ["text"]},
            "Export": record(state={"enum": ["running", "done"]}, url=TEXT),
        }
    },
}
SCHEMAS, LIST = "components.schemas", "paths./notes.get"


def write(folder, tools, handlers="", api=API):
    folder.mkdir(exist_ok=True)
    (folder / "api.json").write_text(json.dumps(api))
    (folder / "notes_handlers.py").write_text(handlers)
    (folder / "m.yaml").write_text(f"mcpgen: 1\nname: notes\napis: {{a: {{openapi: api.json, include: []}}}}\n{tools}")
    return folder / "m.yaml"


def changed(path, value):
    api = json.loads(json.dumps(API))
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    parent = reduce(lambda node, step: node[step], steps, api)
    if value is None:
        del parent[last]
    else:
        parent[last] = value
    return api


def tool(entry):
    return f"tools:\n  t: {entry}\n"


def picking(pick):
    return tool(f"{{operation: listNotes, result: {json.dumps(pick)}}}")


def handler(code):
    return tool("{handler: t}"), "async def t(ctx):\n" + "".join(f"    {line}\n" for line in code.splitlines())


def messages(manifest):
    return [each.message for each in mcpgen.compile_spec(manifest).findings]


@pytest.mark.parametrize(
    "pick",
    [
        "results[].@@",
        "results[*].parent.parent.@@",
        "results[?@@ > `1`].size",
        "results[?size > `1`] | [0].@@",
        "results[:2].{a: size, b: @@}",
        "results[].[size, @@]",
        "sort_by(results, &@@)[-1]",
        "max_by(results, &size).@@",
        "map(&@@, results)",
        "results[].not_null(parent, @).@@",
        "results[].{n: parent} | [].n.@@",
        "[results, results][][].@@",
        "length(results[?!@@ || size])",
        "merge(results[0], {n: next}).@@",
    ],
)
def test_a_field_is_followed_through_an_expression(tmp_path, pick):
    assert messages(write(tmp_path, picking(pick.replace("@@", "id")))) == []
    (finding,) = mcpgen.compile_spec(write(tmp_path, picking(pick.replace("@@", "idd")))).findings
    assert finding.message.endswith('has no field "idd"')
    assert finding.help.startswith('did you mean "id"?')
    assert (finding.severity, finding.place.pointer) == ("warning", "/tools/t/result")


@pytest.mark.parametrize(
    ("pick", "problem"),
    [
        ("results[].[author.login, author.bot, extra.any.thing[0], open.b, links.self.href, links.*.href]", None),
        ("results[].author.name", '"results[].author" in the documented reply has no field "name"'),
        ("results[].links.self.url", '"results[].links.*" in the documented reply has no field "url"'),
        ("results.id", '"results" in the documented reply is an array, so it has no field "id"'),
        ("[].id", "the documented reply is an object, not an array"),
    ],
)
def test_only_what_the_schema_rules_out_is_reported(tmp_path, pick, problem):
    assert messages(write(tmp_path, picking(pick))) == [problem] * bool(problem)


def test_pages_jobs_and_outputs_are_checked(tmp_path):
    tools = """tools:
  a: {operation: listNotes, paginate: {cursor: after, next: nxt, items: result}, output: {properties: {total: {}}}}
  b:
    operation: startExport
    result: url
    task: {poll: getExport, until: "state == 'ready'", failed: error, arguments: {key: job.id}}
"""
    findings = mcpgen.compile_spec(write(tmp_path, tools)).findings
    assert [each.place.pointer.removeprefix("/tools/") for each in findings] == [
        *("a/paginate/items", "a/paginate/next", "a/output/properties/total"),
        *("b/task/until", "b/task/failed", "b/task/arguments/key"),
    ]


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ('await ctx.call("listNotes", ticket=1, after=None, mcp_select="x")', None),
        ('await ctx.call("listNotes", tiket=1)', 'listNotes has no argument "tiket"'),
        ('await ctx.call("listNotes", {"tiket": 1})', 'listNotes has no argument "tiket"'),
        ('q = dict(tiket=1)\nawait ctx.call("listNotes", **q | {"after": "a"})', 'listNotes has no argument "tiket"'),
        ('def f(c): return c.wait(c.call("listNotes", tiket=1))', 'listNotes has no argument "tiket"'),
        ('await ctx.call("listNotes", sort="best")', 'the argument "sort" of listNotes is invalid'),
        ('await ctx.call("addNote")', 'addNote needs the argument "text"'),
        ('await ctx.call("addNote", **ctx.state)', None),
        ('q = {}\nq["text"] = "a"\nawait ctx.call("addNote", q)', None),
        ('q = {}\nq["tiket"] = 1\nawait ctx.call("listNotes", q)', 'listNotes has no argument "tiket"'),
        ('name = "listNotes"\nawait ctx.call(name, tiket=1)', 'listNotes has no argument "tiket"'),
        ('q = {"x": 1}\nq.pop("x")\nawait ctx.call("addNote", q)', None),
        ('await ctx.call("addNote", text="a", place={"row": ctx})', 'the argument "place" of addNote has no property'),
        ('await ctx.confirm("?", covers=["addNote", "addNot"])', 'covers names "addNot"'),
        ('page = await ctx.call("listNotes")\nreturn [n["idd"] for n in page["results"]]', '"results[]" in the'),
        ('return (await ctx.call("listNotes")).get("items")', 'the documented reply has no field "items"'),
        ('page = await ctx.call("listNotes")\npage["mine"] = 1\nreturn page["mine"]', None),
    ],
)
def test_a_handler_is_checked_against_what_it_calls(tmp_path, code, problem):
    found = messages(write(tmp_path, *handler(code)))
    assert [each[: len(problem or "")] for each in found] == [problem] * bool(problem)


def test_a_mismatch_builds_but_fails_a_strict_check(tmp_path):
    manifest = write(tmp_path, picking("items"))
    assert mcpgen.check(manifest).passed
    assert not mcpgen.check(manifest, strict=True).passed


POLLED = tool(
    "{operation: startExport, task: {poll: getExport, until: \"state == 'done'\", arguments: {key: job.key}}}"
)
RESOURCE = "resources: {r: {uri: 'notes://{ticket}', operation: listNotes}}"
PASSES_ON = handler('return f(await ctx.call("listNotes", ticket=ctx.state["n"], after="a"))')
READS = (PASSES_ON[0], PASSES_ON[1] + 'def f(page):\n    return page["next"]\n')
NEEDED = {"name": "org", "in": "query", "required": True, "schema": TEXT}


@pytest.mark.parametrize(
    ("manifest", "path", "value", "breaks"),
    [
        ((picking("results[].id"),), f"{SCHEMAS}.Page.properties.results", None, "pick"),
        ((picking("results[].id"),), f"{SCHEMAS}.Note.allOf.0.properties.id", TEXT, "pick"),
        ((picking("results[].id"),), f"{SCHEMAS}.Note.allOf.0.properties.size", None, None),
        ((picking("results"),), f"{SCHEMAS}.Note.allOf.0.properties.size", None, "pick"),
        ((picking("results"),), f"{SCHEMAS}.Note.allOf.0.properties.more", TEXT, None),
        ((picking("undocumented"),), f"{SCHEMAS}.Page.properties.next", None, None),
        ((POLLED,), f"{SCHEMAS}.Export.properties.state.enum", ["running", "ready"], "task.until"),
        ((POLLED,), "paths./export.get.parameters.0.schema", NUMBER, "getExport.arguments.key"),
        ((RESOURCE,), f"{LIST}.parameters.0.schema.maximum", 5, "listNotes.arguments.ticket"),
        ((RESOURCE,), f"{LIST}.parameters.1", None, None),
        (READS, f"{LIST}.parameters.0.schema", {"type": "boolean"}, "listNotes.arguments.ticket"),
        (READS, f"{LIST}.parameters.1.schema", TEXT | {"maxLength": 5}, None),
        (READS, f"{LIST}.parameters.2", None, None),
        (READS, f"{LIST}.parameters.2", NEEDED, "listNotes"),
        (READS, f"{SCHEMAS}.Page.properties.next", None, "listNotes"),
        (READS, f"{SCHEMAS}.Page.properties.results", None, None),
        (handler('await ctx.call("listNotes", ctx.state)'), f"{LIST}.parameters.2", NEEDED, "listNotes.arguments.org"),
        (handler('await ctx.request("GET", "/export")'), "paths./export", None, "ctx.request"),
        (
            (tool("{operation: listNotes, args: {sort: {enum: [old]}}}"),),
            f"{LIST}.parameters.2.schema.enum",
            ["new"],
            "args.sort",
        ),
    ],
)
def test_diff_sees_what_breaks_behind_a_tool(tmp_path, manifest, path, value, breaks):
    old = write(tmp_path / "old", *manifest)
    new = write(tmp_path / "new", *manifest, api=changed(path, value))
    paths = {each.path for each in mcpgen.diff(old, new).having(mcpgen.Impact.BREAKING)}
    assert breaks in paths if breaks else not paths


def test_diff_sees_a_picked_field_leave_an_object_that_allows_others(tmp_path):
    def version(field):
        page = {"properties": {field: TEXT}, "additionalProperties": True}
        return write(tmp_path / field, picking("next"), api=changed(f"{SCHEMAS}.Page", page))

    (change,) = mcpgen.diff(version("next"), version("cursor")).having(mcpgen.Impact.BREAKING)
    assert change.message == 'the documented reply no longer has "next"'


def test_a_handler_that_follows_its_api_breaks_nothing(tmp_path):
    old = write(tmp_path / "old", *handler('await ctx.call("listNotes", ticket=len(ctx.state))'))
    api = changed(f"{LIST}.parameters.0", NEEDED)
    new = write(tmp_path / "new", *handler('await ctx.call("listNotes", org=str(ctx.state))'), api=api)
    assert mcpgen.diff(old, new).changes == ()


def test_the_generated_tests_fail_for_what_is_stale_and_nothing_else(tmp_path):
    tools = """tools:
  sound: {operation: listNotes, result: "results[].{id: id, by: author.login}", paginate: {cursor: after, next: next}}
  filtered: {operation: listNotes, result: "results[?size > `5`].id"}
  stale: {operation: listNotes, result: "results[].{id: id, title: title}"}
  gone: {operation: listNotes, result: "items[].id"}
  t: {handler: t}
"""
    mcpgen.build(write(tmp_path, tools, handler('await ctx.call("listNotes", tiket=1)')[1]), tmp_path / "out")
    run = run_suite(tmp_path / "out", "tests/tools")
    outcomes = {name.rpartition(".test_")[2]: outcome for name, outcome in run.outcomes.items()}
    assert outcomes["sound__picks_from_the_documented_reply"] == "passed"
    assert {name for name, outcome in outcomes.items() if outcome != "passed"} == {
        "stale__picks_from_the_documented_reply",
        "gone__picks_from_the_documented_reply",
        "t__fits_the_api",
    }, run.output
