"""Every file of a server, from its project."""

from pathlib import Path

from ..model import Project
from .context import context
from .handlers import relocate_imports
from .home import RUNTIME
from .lock import with_line_feeds
from .templates import files_under, render_templates


def render(project: Project, templates: Path | None = None) -> dict[str, bytes]:
    """By POSIX path from the output folder. `templates` overrides the manifest's and the built-in ones."""
    view = context(project)
    package = {f"_runtime/{path}": with_line_feeds(file.read_bytes()) for path, file in files_under(RUNTIME).items()}
    for module in view.modules.values():
        package.update(module.files)
    for tag in view.tags:
        package.update({f"operations/{path}": data for path, data in tag.module.files.items()})
    if project.handlers:
        package["handlers.py"] = relocate_imports(project.handlers)
    files = {f"{view.name}/{path}": data for path, data in package.items()}
    folders = [folder for folder in (project.templates, templates) if folder]
    return dict(sorted((files | render_templates(view, folders)).items()))
