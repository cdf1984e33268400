"""Tells a manifest from an OpenAPI document, and lowers it."""

from collections.abc import Sequence
from pathlib import Path

from ..diagnostics import Findings
from ..loader.node import Node
from ..loader.reader import Reader
from ..model import Project
from ..openapi.operations import Selection

_MANIFEST_KEYS = ("apis", "tools", "resources", "prompts")
_OPENAPI_KEYS = ("openapi", "swagger", "swaggerVersion", "paths")


def is_manifest(root: Node) -> bool:
    """One that lacks its `mcpgen` key counts too, so that the error is about that."""
    if "mcpgen" in root:
        return True
    return any(key in root for key in _MANIFEST_KEYS) and not any(key in root for key in _OPENAPI_KEYS)


def lower_manifest(
    root: Node,
    reader: Reader,
    findings: Findings,
    *,
    name: str | None,
    selection: Selection,
    roots: Sequence[Path] = (),
) -> Project:
    """Raises SpecError, with every error of the manifest."""
    # Every build asks is_manifest, and only some need the rest.
    from .lowering import lower

    return lower(root, reader, findings, name, selection, roots)
