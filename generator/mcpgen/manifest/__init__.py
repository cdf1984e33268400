"""The manifest front end: detect a manifest and convert it to a Project."""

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
    """Return whether a document is a manifest rather than an OpenAPI document.

    A manifest without its `mcpgen` key counts too, so that the error names the missing key.
    """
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
    """Convert a manifest to a Project. Raises SpecError with all of the manifest's errors."""
    # Imported here because every build calls is_manifest, but only a manifest needs the rest of the package.
    from .lowering import lower

    return lower(root, reader, findings, name, selection, roots)
