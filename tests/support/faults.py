"""The faults to plant in a built server for mutation testing. Nothing here looks at its tests."""

import ast
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from msgspec.structs import replace as changed

from mcpgen.emit.render import render
from mcpgen.runtime.declarations import ApiKey, Basic, Bearer, Confirm, Operation

RUNTIME_MODULES = [
    "upstream/encoding/builder.py",
    "upstream/encoding/styles.py",
    "upstream/encoding/bodies.py",
    "upstream/encoding/multipart.py",
    "upstream/encoding/xml_writer.py",
    "upstream/auth/credentials.py",
    "upstream/auth/fields.py",
    "protocol/request.py",
    "elicitation/confirmation.py",
    "elicitation/request_state.py",
    "errors.py",
]
"""The modules that build a request, authenticate it, check an MCP request, confirm a call and define error codes."""


@dataclass(frozen=True)
class Fault:
    kind: str
    place: str
    """Where it is, without a line number, so that an edit elsewhere does not change it."""
    files: partial
    """Returns the faulty files, by path."""


def in_declarations(project):
    """Yield a fault for each wrong value that an operation or a security scheme could be declared with."""
    server, render_with = project.server, partial(_rendered, project, render(project))
    for index, tool in enumerate(server.tools):
        for kind, detail, changes in _of_operation(tool, server) if isinstance(tool, Operation) else ():
            tools = (*server.tools[:index], changed(tool, **changes), *server.tools[index + 1 :])
            yield Fault(kind, f"{server.name} {tool.name} {detail}", partial(render_with, tools=tools))
    (api,) = server.apis
    for scheme in api.schemes:
        other = Bearer(scheme.name) if isinstance(scheme, Basic | ApiKey) else Basic(scheme.name)
        wrong = changed(scheme, parameter=f"{scheme.parameter}x") if isinstance(scheme, ApiKey) else other
        apis = (changed(api, schemes=_with(api.schemes, scheme, wrong)),)
        yield Fault("credential", f"{server.name} scheme {scheme.name}", partial(render_with, apis=apis))


def in_runtime(directory, package):
    """Yield a fault for each `if` of each module, negated, and for each error code, off by one."""
    for module in RUNTIME_MODULES:
        path = f"{package}/_runtime/{module}"
        source = (directory / path).read_text()
        seen = Counter()
        for index, node in enumerate(ast.walk(ast.parse(source))):
            if isinstance(node, ast.If | ast.IfExp) or (module == "errors.py" and _is_code(node)):
                text = ast.unparse(getattr(node, "test", node))
                seen[text] += 1
                yield Fault(module, f"{module} {text} #{seen[text]}", partial(_rewritten, path, source, index))


def _is_code(node):
    return isinstance(node, ast.Assign) and ast.unparse(node.value).lstrip("-").isdigit()


def _rewritten(path, source, index):
    tree = ast.parse(source)
    node = list(ast.walk(tree))[index]
    if isinstance(node, ast.Assign):
        node.value = ast.BinOp(node.value, ast.Add(), ast.Constant(1))
    else:
        node.test = ast.UnaryOp(ast.Not(), node.test)
    return {path: ast.unparse(tree).encode()}


def _rendered(project, original, **changes):
    faulty = render(replace(project, server=changed(project.server, **changes)))
    package = f"{project.server.name}/"
    return {path: data for path, data in faulty.items() if path.startswith(package) and data != original[path]}


def _with(items, old, new):
    return tuple(new if each is old else each for each in items)


def _of_operation(tool, server):
    yield "path", "gains a slash", {"path": f"{tool.path}/"}
    yield "path", "is misspelt", {"path": tool.path.replace("/", "/x", 1)}
    yield "method", "changes", {"method": "PUT" if tool.method == "POST" else "POST"}
    yield "confirmation", "is reversed", {"confirm": None if tool.confirm else Confirm()}
    if any(server.apis[0].security if tool.security is None else tool.security):
        yield "credential", "is dropped", {"security": ()}
    properties = tool.input["properties"]
    for each in tool.parameters:
        if each.location != "querystring":
            renamed = changed(each, name=f"{each.name}x", argument=each.key)
            yield "parameter name", each.name, {"parameters": _with(tool.parameters, each, renamed)}
        for style in _restyled(each, properties[each.key]):
            yield "style", f"{each.name} {style}", {"parameters": _with(tool.parameters, each, changed(each, **style))}
    for each in tool.body.fields if tool.body and not tool.body.whole else ():
        fields = _with(tool.body.fields, each, changed(each, name=f"{each.name}x", argument=each.key))
        yield "body field", each.name, {"body": changed(tool.body, fields=fields)}
    for name, schema in properties.items():
        if "x-mcp-header" in schema:
            unmarked = {key: value for key, value in schema.items() if key != "x-mcp-header"}
            for detail, wrong in (("is not checked", unmarked), ("is renamed", schema | {"x-mcp-header": "Other"})):
                yield (
                    "mirrored header",
                    f"{name} {detail}",
                    {"input": tool.input | {"properties": properties | {name: wrong}}},
                )


def _restyled(parameter, schema):
    """Yield the changes of style that alter the request for some valid value."""
    if parameter.media_type:
        return
    if parameter.location == "path":
        yield {"style": "label" if parameter.style == "simple" else "simple"}
    if schema.get("type") in ("array", "object") and parameter.location == "query" and parameter.style != "deepObject":
        yield {"explode": not parameter.explode}
        yield {"style": "deepObject"}
    is_free_text = schema.get("type") == "string" and schema.keys().isdisjoint(("enum", "const", "pattern", "format"))
    if is_free_text and parameter.location in ("path", "query"):
        yield {"allow_reserved": not parameter.allow_reserved}
