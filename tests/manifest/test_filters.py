"""The command line's filters on a manifest's own tools, and on what calls them."""

import pytest

import mcpgen

MANIFEST = """
apis: {shop: {base_url: "http://127.0.0.1:9"}}
handlers: own.py
tools:
  get_ticket: {http: "GET /tickets/{id}", args: {id: integer}, tag: tickets}
  delete_ticket: {http: "DELETE /tickets/{id}", args: {id: integer}, tag: tickets}
  export: {http: POST /exports, task: {poll: export_state, until: done}}
  export_state: {http: "GET /exports/{id}", args: {id: integer}, hidden: true}
  wipe: {http: DELETE /everything, hidden: true}
  summary: {handler: summary, annotations: {read_only: true}}
  tidy: {handler: tidy, annotations: {read_only: true}, tag: chores}
resources:
  ticket: {uri: "shop://tickets/{id}", operation: get_ticket}
"""
HANDLERS = """
async def summary(ctx):
    return await ctx.call("get_ticket", id=1)

async def tidy(ctx):
    await _remove(ctx)

async def _remove(context):
    await context.call("delete_ticket", id=1)
    await context.call("wipe")
"""


def names(members):
    return {each.name for each in members}


def warnings(compilation, code):
    return [each.message for each in compilation.findings if each.code == code]


@pytest.mark.parametrize(
    ("options", "tools", "internal"),
    [
        ({"include": ["method:GET"]}, {"get_ticket", "summary"}, {"get_ticket", "export_state"}),
        ({"exclude": ["method:DELETE"]}, {"get_ticket", "summary", "export"}, {"get_ticket", "export_state"}),
        ({"exclude": ["delete_ticket"]}, {"get_ticket", "summary", "export"}, {"get_ticket", "export_state", "wipe"}),
        ({"exclude": ["tag:tickets"]}, {"export"}, {"export_state", "wipe"}),
        ({"exclude": ["path:/exports/*", "tidy", "wipe"]}, {"get_ticket", "delete_ticket", "summary"}, {"get_ticket"}),
        ({"include": ["path:/tickets/*"]}, {"get_ticket", "delete_ticket", "summary"}, {"get_ticket"}),
        ({"include": ["tag:tickets,method:DELETE"]}, {"delete_ticket"}, set()),
        ({"include": ["tag:chores"]}, {"tidy"}, {"delete_ticket", "wipe"}),
        ({"include": ["method:POST"]}, {"export"}, {"export_state"}),
        ({"include": ["summary"]}, {"summary"}, {"get_ticket"}),
    ],
)
def test_filters_reach_every_kind_of_tool(folder, options, tools, internal):
    folder.write("own.py", HANDLERS)
    server = folder.server(MANIFEST, **options)
    assert (names(server.tools), names(server.internal)) == (tools, internal)


def test_dependents_of_an_excluded_tool_are_reported(folder):
    folder.write("own.py", HANDLERS)
    compilation = folder.compile(MANIFEST, exclude=["get_ticket"])
    assert not compilation.project.server.resources
    reason = "is left out: it can send GET /tickets/{id}, and --exclude operation:get_ticket rules that out"
    assert warnings(compilation, "filtered-out") == [f'"summary" {reason}', f'"ticket" {reason}']


def test_an_included_handler_still_reaches_its_tool(folder, ask, upstream):
    folder.write("own.py", HANDLERS)
    project = folder.compile(MANIFEST, include=["summary"]).project
    assert not ask(project, "tools/call", {"name": "summary", "arguments": {}}).get("isError")
    assert upstream.lines == ["GET /tickets/1"]


@pytest.mark.parametrize("selector", ["orders", "listOrders", "tag:orders", "/orders", "method:get"])
def test_a_reshaped_operation_is_matched_by_both_its_names(folder, selector):
    tools = folder.tools("tools: {orders: {operation: listOrders}, ping: {http: POST /ping}}", exclude=[selector])
    assert not tools.keys() & {"orders", "listOrders"}


@pytest.mark.parametrize(
    ("code", "annotations", "only_get", "no_delete"),
    [
        ("return 1", "read_only: true", True, True),
        ("return 1", "", False, True),
        ("return 1", "destructive: true", False, False),
        ('await ctx.call("ping")', "", False, True),
        ('await ctx.request("GET", f"/a/{ctx}")', "read_only: true", True, True),
        ('await ctx.request("delete", "/a")', "read_only: true", False, False),
        ('await ctx.request(VERB, "/a")', "read_only: true", False, False),
        ('await ctx.request(str(ctx), "/a")', "read_only: true", False, False),
        ('send = ctx.request; await send("DELETE", "/a")', "read_only: true", False, False),
        ('await STEPS["last"](ctx)', "read_only: true", False, False),
        ("await elsewhere.work(ctx)", "read_only: true", False, False),
    ],
)
def test_a_handler_is_filtered_by_all_that_it_can_send(folder, code, annotations, only_get, no_delete):
    helpers = 'import elsewhere\nVERB = "DELETE"\nasync def last(c):\n    await c.request("DELETE", "/a")\n'
    folder.write("own.py", f'{helpers}STEPS = {{"last": last}}\nasync def t(ctx):\n    {code}\n')
    manifest = (
        f"handlers: own.py\ntools: {{ping: {{http: GET /ping}}, t: {{handler: t, annotations: {{{annotations}}}}}}}"
    )
    assert ("t" in folder.tools(manifest, include=["method:GET"])) == only_get
    assert ("t" in folder.tools(manifest, exclude=["method:DELETE"])) == no_delete


def test_a_handler_is_excluded_with_a_handler_that_it_calls(folder):
    folder.write("own.py", 'async def a(ctx):\n    await ctx.call("b")\nasync def b(ctx):\n    await ctx.call("a")\n')
    manifest = "handlers: own.py\ntools: {ping: {http: GET /ping}, a: {handler: a}, b: {handler: b}}"
    assert folder.tools(manifest, include=["a", "ping"]).keys() == {"ping"}
    assert folder.tools(manifest, include=["a", "b"]).keys() == {"a", "b"}
    assert not folder.tools(manifest, exclude=["b"]).keys() & {"a", "b"}


def test_a_filter_that_matches_nothing_is_reported(folder):
    folder.write("own.py", HANDLERS)
    compilation = folder.compile(MANIFEST, exclude=["delete_tiket", "tidy", "method:DELETE"])
    assert warnings(compilation, "idle-filter") == ["the filter operation:delete_tiket matches no operation"]
    manifest = folder.path / "manifest.yaml"
    assert [each.code for each in mcpgen.diff(manifest, manifest, exclude=["nothing"]).findings] == ["idle-filter"]
    assert "gives no tool" in folder.error(MANIFEST, include=["nothing"])


SCOPED = """
openapi: 3.0.3
info: {title: t, version: "1"}
servers: [{url: "http://127.0.0.1:9"}]
paths:
  /a:
    get: {operationId: read, security: [{oauth: [read]}]}
    post: {operationId: write, security: [{oauth: [write]}]}
    put: {operationId: replace, security: [{oauth: [write]}]}
    delete: {operationId: wipe, security: [{oauth: [admin]}]}
components:
  securitySchemes:
    oauth: {type: oauth2, flows: {clientCredentials: {tokenUrl: "http://127.0.0.1:9/token", scopes: {}}}}
"""


@pytest.mark.parametrize(
    ("options", "scopes"),
    [
        ({}, ("admin", "read", "write")),
        ({"include": ["method:GET"]}, ("read",)),
        ({"include": ["tidy"]}, ("admin",)),
        ({"include": ["ping"]}, ("write",)),
        ({"exclude": ["method:DELETE"]}, ("read", "write")),
    ],
)
def test_a_filtered_server_asks_only_for_the_scopes_that_it_needs(folder, options, scopes):
    folder.write("scoped.yaml", SCOPED)
    folder.write("own.py", 'async def tidy(ctx):\n    await ctx.call("clean")\n')
    manifest = """
apis: {a: {openapi: scoped.yaml}}
handlers: own.py
tools:
  clean: {operation: wipe}
  ping: {http: POST /ping}
  tidy: {handler: tidy}
"""
    (api,) = folder.server(manifest, **options).apis
    assert api.schemes[0].scopes == scopes
