"""What a server's pyproject.toml says. Requirements come from mcpgen's own, so that each version is written once."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ..model import Project

_PACKAGE = Path(__file__).parents[1]
_HOME = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parents[1]

RUNTIME = _PACKAGE / "runtime"
TEMPLATES = _HOME / "templates"
PYPROJECT = _HOME / "pyproject.toml"
LICENSE = _HOME / "LICENSE"

_RUNTIME = {
    "cryptography",
    "fastapi",
    "httptools",
    "jmespath",
    "jsonschema-rs",
    "msgspec",
    "platformdirs",
    "pycurl",
    "uvicorn",
    "uvloop",
}
_WITH_TASKS = {"huey"}
_CHECKERS = {"mypy", "ruff", "types-jmespath"}


@dataclass(frozen=True)
class Distribution:
    name: str
    """Also the name of its command."""
    version: str
    python: str
    dependencies: tuple[str, ...]
    extras: Mapping[str, tuple[str, ...]]
    development: tuple[str, ...]
    """The linter and the type checker, and the extras, whose imports the type checker follows."""


def distribution(project: Project) -> Distribution:
    own = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))
    server, metadata = project.server, own["project"]
    used = _RUNTIME | _WITH_TASKS if any(tool.task for tool in server.tools) else _RUNTIME
    extras = {name: tuple(needs) for name, needs in metadata["optional-dependencies"].items() if name != "all"}
    checkers = _among(own["dependency-groups"]["dev"], _CHECKERS)
    return Distribution(
        name=_distribution_name(server.name),
        version=_release(server.version),
        python=metadata["requires-python"],
        dependencies=(*_among(metadata["dependencies"], used), *project.dependencies),
        extras=extras,
        development=tuple(sorted(chain(checkers, *extras.values()))),
    )


def _distribution_name(package: str) -> str:
    """The suffix keeps it apart from the API's own client library and command."""
    return "-".join([*re.findall(r"[a-z0-9]+", package.removesuffix("_mcp").lower()), "mcp"])


def _release(version: str) -> str:
    """An API's version is any text, and a package's is not: `v2` gives 2, and `2022-11-28` gives 2022.11.28."""
    numbers = re.search(r"[0-9]{1,18}(?:[.-][0-9]{1,18})*", version)
    return ".".join(str(int(number)) for number in re.split("[.-]", numbers[0])) if numbers else "0"


def _among(requirements: Iterable[str], names: set[str]) -> tuple[str, ...]:
    return tuple(each for each in requirements if re.split(r"[^\w.-]", each)[0] in names)
