"""A value as XML, laid out by the XML Objects of its schema."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape

from ...declarations import Json, Schema
from ...schemas.walk import layers
from .styles import as_text

_NAME = re.compile(r"[^\W\d][\w.-]*(?::[^\W\d][\w.-]*)?")
_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# A parser would turn these into a line feed, or in an attribute into a space.
_WHITESPACE = str.maketrans({"\r": "&#13;", "\n": "&#10;", "\t": "&#9;"})
_XSI = "http://www.w3.org/2001/XMLSchema-instance"


@dataclass(slots=True)
class Element:
    attributes: dict[str, str] = field(default_factory=dict)
    content: list[str] = field(default_factory=list)

    def markup(self, name: str) -> str:
        opening = name
        for key, text in self.attributes.items():
            opening += f' {key}="{escape(text).translate(_WHITESPACE)}"'
        return f"<{opening}>{''.join(self.content)}</{name}>"


class XmlWriter:
    def __init__(self, layout: Schema, definitions: Mapping[str, Schema]) -> None:
        self._layout = layout
        self._definitions = {**definitions, **layout.get("$defs", {})}
        self._known: dict[int, Schema] = {}

    def write(self, value: Json) -> str:
        if isinstance(value, str) and value.lstrip().startswith("<"):
            return value
        schema = self._merged(self._layout)
        document = Element()
        # A document has one root, so even an unwrapped array gets an element.
        self._add(document, "root", value, schema | {"xml": schema["xml"] | {"nodeType": "element"}})
        return "".join(document.content)

    def _add(self, parent: Element, name: str, value: Json, schema: Schema) -> None:
        xml = schema["xml"]
        kind = xml.get("nodeType") or _implied_kind(xml, value)
        if kind == "element":
            name = xml.get("name", name)
            element = Element()
            self._fill(element, name, value, schema)
            parent.content.append(element.markup(_qualified(name, xml, element)))
        elif value is None:
            return
        elif kind == "attribute":
            # An attribute without a prefix is in no namespace, and must not change its element's.
            name = _qualified(xml.get("name", name), xml if "prefix" in xml else {}, parent)
            parent.attributes[name] = _characters(value)
        elif kind == "cdata":
            parent.content.append(f"<![CDATA[{_characters(value).replace(']]>', ']]]]><![CDATA[>')}]]>")
        else:
            self._fill(parent, name, value, schema)

    def _fill(self, element: Element, name: str, value: Json, schema: Schema) -> None:
        if value is None:
            element.attributes |= {"xmlns:xsi": _XSI, "xsi:nil": "true"}
        elif isinstance(value, dict):
            properties = schema["properties"]
            others = self._merged(schema.get("additionalProperties"))
            # XML schemas are mostly sequences, so the spec's order goes before the caller's.
            for key in filter(value.__contains__, properties | value):
                self._add(element, key, value[key], self._merged(properties[key]) if key in properties else others)
        elif isinstance(value, list):
            leading = [self._merged(each) for each in schema.get("prefixItems", ())]
            rest = self._merged(schema.get("items"))
            for index, item in enumerate(value):
                self._add(element, name, item, leading[index] if index < len(leading) else rest)
        else:
            element.content.append(escape(_characters(value), quote=False).replace("\r", "&#13;"))

    def _merged(self, schema: Json) -> Schema:
        """One schema with all that this one refers to or combines. The nearest keyword wins."""
        if id(schema) in self._known:
            return self._known[id(schema)]
        merged: Schema = {"xml": {}, "properties": {}}
        for each in layers([schema], self._definitions):
            merged |= each | {key: merged[key] | each.get(key, {}) for key in ("xml", "properties")}
        self._known[id(schema)] = merged
        return merged


def _implied_kind(xml: Schema, value: Json) -> str:
    if xml.get("attribute"):
        return "attribute"
    return "none" if isinstance(value, list) and not xml.get("wrapped") else "element"


def _qualified(name: str, xml: Schema, declaring: Element) -> str:
    prefix = xml.get("prefix")
    qualified = f"{prefix}:{name}" if prefix and ":" not in name else name
    if not (qualified.isascii() and qualified.isalpha()) and not _NAME.fullmatch(qualified):
        raise ValueError(f'"{qualified}" is not a name that XML allows')
    if "namespace" in xml:
        declaring.attributes[f"xmlns:{prefix}" if prefix else "xmlns"] = xml["namespace"]
    return qualified


def _characters(value: Json) -> str:
    text = as_text(value)
    if not text.isprintable() and _FORBIDDEN.search(text):
        raise ValueError("XML cannot hold a control character")
    return text
