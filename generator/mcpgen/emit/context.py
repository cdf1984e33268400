"""What templates can see."""

from dataclasses import dataclass

from ..model import Project
from ..runtime import __version__
from ..runtime.declarations import Server
from .manual import Manual, manual
from .modules import Module, Tag, declare, server_module, tag_modules
from .packaging import Distribution, distribution
from .suite import WrittenSuite, written_suite


@dataclass(frozen=True)
class Context:
    """Each field is a variable in every template."""

    name: str
    """The package's name."""
    source: str
    """The spec's file name."""
    mcpgen_version: str
    server: Server
    has_handlers: bool
    tags: tuple[Tag, ...]
    modules: dict[str, Module]
    """`server`, and those of `internal`, `resources` and `prompts` that declare something."""
    distribution: Distribution
    manual: Manual
    suite: WrittenSuite


def context(project: Project) -> Context:
    server = project.server
    parts = [declare(part, getattr(server, part)) for part in ("internal", "resources", "prompts")]
    return Context(
        name=server.name,
        source=project.source,
        mcpgen_version=__version__,
        server=server,
        has_handlers=project.handlers is not None,
        tags=tag_modules(server.tools),
        modules={module.name: module for module in (server_module(server), *parts) if module.constants},
        distribution=distribution(project),
        manual=manual(server),
        suite=written_suite(project),
    )
