"""Each mistake is one error, with its line and how to fix it."""

import copy
import functools
import json
import operator
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mcpgen.compiler import compile_spec
from mcpgen.diagnostics import SpecError

TOOL_MISTAKES = {
    "{http: POST /a, fixed: {wei: 1.000000000000000001}}": "1.000000000000000001 would be rounded to 1.0",
    "{http: POST /a, fixed: {a: {b: [0.10, -1e-400]}}}": "-1e-400 would be rounded to -0.0",
    "{x-n: &n 0.1234567890123456789, http: POST /a, fixed: {a: *n}}": "0.1234567890123456789 would be rounded",
    "{operaton: listOrders}": 'unknown key "operaton" | did you mean "operation"?',
    "{operation: list_order}": 'did you mean "listOrders"?',
    "{operation: GET /order}": 'did you mean "GET /orders"?',
    "{operation: listOrders, api: shpo}": 'unknown API "shpo" | did you mean "shop"?',
    "{description: x}": "needs one of operation, http, handler",
    "{operation: }": "needs one of operation, http, handler",
    "{operation: listOrders, http: GET /x}": "operation and http cannot be used together",
    "{operation: [listOrders]}": "operation must be text, not a list",
    "{operation: listOrders, args: {regoin: {}}}": 'unknown argument "regoin" | did you mean "region"?',
    "{operation: listOrders, args: {c: {from: customer}}}": 'did you mean "customer_id"?',
    "{operation: listOrders, args: {region: {requird: true}}}": 'did you mean "required"?',
    "{operation: listOrders, args: {region: {in: header}}}": '"in" has no effect on an operation',
    "{operation: listOrders, args: {sort: {from: region}}}": 'has another argument "sort"',
    "{operation: listOrders, args: {a: {from: sort}, b: {from: sort}}}": 'is already the argument "a"',
    "{operation: listOrders, args: {sort: {}}, omit: sort}": "is also fixed or omitted",
    "{operation: listOrders, args: {a b: {from: sort}}}": 'write "a_b"',
    "{operation: listOrders, args: {sort: {type: str}}}": '"str" is not a type | did you mean "string"?',
    "{operation: listOrders, args: {sort: {pattern: (}}}": "invalid schema",
    "{operation: listOrders, args: {sort: {minLength: two}}}": "invalid schema",
    "{operation: listOrders, fixed: {sort: newest}}": 'the fixed value of "sort" is invalid',
    "{operation: listOrders, fixed: {region: asia}}": 'the fixed value of "region" is invalid',
    "{operation: listOrders, fixed: {srot: created}}": 'did you mean "sort"?',
    "{operation: listOrders, omit: [debgu]}": 'did you mean "debug"?',
    "{operation: getOrder, omit: [order_id]}": '"order_id" is required | give it a value under fixed',
    "{operation: updateOrder, omit: [note]}": '"note" is required in a body',
    "{operation: getOrder, args: {order_id: {required: false}}}": "is part of the path",
    "{operation: listOrders, result: {pick: 'orders[.id'}}": "pick must be a JMESPath expression",
    "{operation: listOrders, result: {pick: lenght(orders)}}": "no function lenght()",
    "{operation: listOrders, result: {pick: length()}}": "length() takes 1 argument",
    "{operation: listOrders, result: orders, output: true}": "does not describe what pick makes",
    "{operation: deleteOrder, output: true}": "no schema for the reply",
    "{operation: getOrder, output: {$ref: '#/$defs/x'}}": "invalid schema",
    "{operation: getOrder, input: {type: object}}": '"input" has no effect',
    "{operation: getOrder, confirm: {expires: soon}}": "expires must be a duration",
    "{operation: getOrder, confirm: 'Get {orderid}?'}": 'unknown placeholder "orderid" | did you mean "order_id"?',
    "{operation: getOrder, annotations: {readOnlyHint: true}}": 'did you mean "read_only"?',
    "{operation: getOrder, annotations: {read_only: true, destructive: true}}": "cannot be both",
    "{operation: getOrder, description: {order_id}}": "put text that starts with { in quotes",
    "{operation: getOrder, scopes: [a b]}": "one OAuth scope",
    "{operation: getOrder, idempotency_header: 'a: b'}": "a header name",
    "{operation: createRefund, ask: {raeson: Why}}": 'did you mean "reason"?',
    "{operation: createRefund, ask: {lines: Which}}": "cannot be asked for",
    "{operation: createRefund, ask: {approver_password: What}}": "is a secret",
    "{operation: createRefund, args: {lines: {mirror: Lines}}}": '"lines" cannot be mirrored',
    "{operation: createRefund, args: {amount: {type: number, mirror: A}}}": '"amount" cannot be mirrored',
    "{operation: createRefund, args: {amount: {mirror: A}, reason: {mirror: a}}}": "two arguments are mirrored",
    "{operation: createRefund, args: {amount: {mirror: A B}}}": "a header name",
    "{operation: createRefund, paginate: link}": "only a read",
    "{operation: listOrders, paginate: {cursor: page_tokn, next: n}}": 'did you mean "page_token"?',
    "{operation: listOrders, paginate: {cursor: page_token}}": '"next" is missing',
    "{operation: listOrders, paginate: {items: orders}}": "needs one of cursor, page, offset, link",
    "{operation: listOrders, paginate: {link: false}}": "needs one of cursor, page, offset, link",
    "{operation: listOrders, paginate: {link: true, max_pages: 0}}": "must be more than zero",
    "{operation: startExport, task: {poll: getExprot, until: done}}": 'did you mean "getExport"?',
    "{operation: startExport, task: {poll: getExport}}": '"until" is missing',
    "{operation: startExport, task: {poll: deleteOrder, until: done}}": "is not a read",
    "{operation: startExport, task: {poll: getExport, until: a, arguments: {idd: a}}}": 'did you mean "id"?',
    "{operation: getOrder, examples: {arguments: {}}}": "would refuse this example",
    "{http: 'GET /x/:id', args: {id: string}}": "write {id}",
    "{http: GET /x, params: {a: string}}": 'did you mean "args"?',
    "{http: GET /x, args: {a: {type: array, items: {tpye: string}}}}": 'did you mean "type"?',
    "{http: GET /x, args: {a: {type: array, items: string}}}": "write {type: string}",
    "{http: GET /x, args: {a: {properties: {k: {required: true}}}}}": "required: [name]",
    "{http: GET /x, scopes: a, scopes: b}": "cannot have this key twice",
    "{http: FETCH /x}": "a method and a path",
    "{http: 'GET /x/{idd}', args: {id: string}}": 'unknown placeholder "idd" | did you mean "id"?',
    "{http: 'GET /x?a={a}', args: {a: string}}": "not a placeholder of the path",
    "{http: GET /x, args: {a: {in: path}}}": "add {a} to the path",
    "{http: GET /x, args: {a: {in: qeury}}}": 'did you mean "query"?',
    "{http: GET /x, args: {a: {style: matrix}}}": "matrix is not a style of the query",
    "{http: GET /x, args: {a: {}, b: {from: a}}}": '"a" is already sent as a',
    "{http: GET /x, args: {'f[a]': {}}}": "under from",
    "{http: GET /x, args: {Authorization: {in: header}}}": "belongs under the API's auth",
    "{http: POST /x, body: b, args: {a: {}, b: {}}}": '"a" cannot be in the body',
    "{http: 'GET https://elsewhere.example.com/x'}": "under no API's base_url",
    "{http: GET /x, output: true}": "no OpenAPI reply",
    "{handler: class}": "the name of a function",
    "{handler: f, result: a}": '"result" has no effect',
    "{handler: f, input: {type: array}}": "must have type: object",
    "{handler: f, args: {a-b: {}, a.b: {}}}": "would both reach the handler as a_b",
    "{handler: f, input: {type: object, anyOf: [{type: string, x-mcp-header: A}]}}": "properties alone",
}

MISTAKES = {
    "catalog: serach": 'did you mean "search"?',
    "cache: {ttl: 10 minutes}": "ttl must be a duration",
    "dependencies: ['babel >> 2']": "a Python requirement",
    "tools: [a, b]": "tools must be a mapping by name, not a list",
    "tools: {a b: {operation: getOrder}}": 'write "a_b"',
    "tools: {getOrder: {operation: listOrders}}": "already the name of the tool for GET /orders/{order_id}",
    "apis: {shop: {openapi: missing.yaml}}\ntools: {t: {operation: getOrder}}": "cannot read missing.yaml",
    "apis: {shop: {openapi: shop-openapi.yaml, exclude: {tag: order}}}": 'did you mean "orders"?',
    "apis: {shop: {openapi: shop-openapi.yaml, exclude: {operation: adminPurg}}}": 'did you mean "adminPurge"?',
    "apis: {shop: {openapi: shop-openapi.yaml, exclude: {method: DELET}}}": 'did you mean "DELETE"?',
    "apis: {shop: {openapi: shop-openapi.yaml, include: []}}": "gives no tool, resource or prompt",
    "apis: {shop: {openapi: shop-openapi.yaml, base_url: shop.example.com}}": "starts with http",
    "apis: {shop: {openapi: shop-openapi.yaml, auth: {k: {type: apiKey}}}}": '"name" is missing',
    "apis: {shop: {openapi: shop-openapi.yaml, auth: {type: bearer}}}": "a scheme needs a name",
    "tools: {search_tools: {operation: getOrder}}": "a tool of the search catalog",
    "apis: {a-b: {}, a_b: {}}": "would both read MCP_UPSTREAM_URL_A_B",
    "apis: {a: {}, b: {}}\ntools: {t: {http: GET /x}}": "add api: a or b",
    "apis: {a: shop-openapi.yaml, b: shop-openapi.yaml}\ntools: {t: {operation: getOrder}}": "write a_getOrder",
    "resources: {r: {uri: 's://{orderid}', operation: getOrder}}": 'did you mean "order_id"?',
    "resources: {r: {uri: 's://order', operation: getOrder}}": 'getOrder needs "order_id"',
    "resources: {r: {uri: 's://{order_id}', operation: deleteOrder}}": "is not a read",
    "resources: {r: {uri: 's://x{?q}', handler: f}}": "braces that are not a placeholder",
    "resources: {r: {uri: 's://{a}', handler: f}, s: {uri: 's://{b}', handler: f}}": '"r" has this URI too',
    "resources: {r: {uri: policy, file: returns.md}}": "a URI such as",
    "resources: {r: {uri: 's://p', file: return.md}}": 'did you mean "returns.md"?',
    "resources: {r: {uri: 's://p', file: ../secret}}": "is outside the working directory",
    "prompts: {p: {text: 'On {topik}', args: {topic: }}}": 'did you mean "topic"?',
    "prompts: {p: {text: a, args: {t: {enum: [formal], default: forml}}}}": 'did you mean "formal"?',
}


@pytest.mark.parametrize("entry", TOOL_MISTAKES)
def test_a_mistake_in_a_tool(folder, entry):
    (error,) = folder.errors(f"tools:\n  t: {entry}")
    assert TOOL_MISTAKES[entry] in f"{error.message} | {error.help}"
    assert str(error).startswith("manifest.yaml:5:")


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_elsewhere(folder, text):
    assert MISTAKES[text] in folder.error(text)


def test_one_run_gives_every_error_at_its_own_line(folder):
    errors = folder.errors("""
        catalgo: auto
        tools:
          a:
            operation: listOrders
            descripton: Lists.
            omit:
              - debug
              - srot
          b:
            operation: getOrdr
          c:
            http: GET /x/{id}
            args:
              size:
                type: interger
        prompts:
          p:
            text: Hello {nobody}
    """)
    assert sorted(error.place.locate()[0] for error in errors) == [4, 8, 11, 13, 15, 18, 21]


def test_a_newer_format_says_to_upgrade_and_nothing_else(folder):
    assert folder.error("unheard_of: 1", head="mcpgen: 2\nname: shop\n").endswith("upgrade mcpgen")


def test_a_manifest_without_its_version_is_still_detected(folder):
    assert '"mcpgen" is missing' in folder.error("", head="name: shop\n")


@pytest.mark.parametrize("version", ["1.0", "1.10", "2", "1.4.0"])
def test_a_version_keeps_its_digits(folder, version):
    assert folder.server(f"version: {version}").version == version


def test_unambiguous_variants_are_accepted(folder):
    server = folder.server(
        """
        cache: 30
        x-shared: &shared {read_only: yes}
        apis:
          shop: {openapi: shop-openapi.yaml, include: {method: [get, head], tag: exports}, exclude: "deprecated:true"}
        tools:
          t: {operation: "delete /orders/{order_id}", confirm: no, scopes: a, annotations: *shared}
        """,
        head="mcpgen: 1.0\nname: My Shop\n",
    )
    assert (server.name, server.title, server.cache.ttl) == ("my_shop", "My Shop", 30)
    assert [(tool.name, tool.confirm, tool.scopes) for tool in server.tools] == [
        ("getExport", None, ()),
        ("t", None, ("a",)),
    ]


def _paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [each for key, child in children for each in ((*path, key), *_paths(child, (*path, key)))]


EVERYTHING = yaml.safe_load((Path(__file__).parent / "shop" / "everything.yaml").read_text())
STRAYS = [None, True, False, 0, -1.5, "", "x", "{", "GET /", [], [None], [[]], ["x"], {}, {"x": None}, {"type": []}]


@settings(max_examples=80, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(_paths(EVERYTHING)), st.sampled_from(STRAYS))
def test_any_value_anywhere_gives_findings_or_a_server(folder, path, stray):
    manifest = copy.deepcopy(EVERYTHING)
    functools.reduce(operator.getitem, path[:-1], manifest)[path[-1]] = stray
    with suppress(SpecError):
        assert compile_spec(folder.write("manifest.yaml", json.dumps(manifest))).project.server.name
