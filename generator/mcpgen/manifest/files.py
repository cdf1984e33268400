"""Access to the local files that a manifest names."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from ..diagnostics import Findings
from ..loader.locations import Address
from ..loader.node import Node
from .mistakes import did_you_mean, nearest


class Files:
    """A reader of paths relative to the manifest, which records each file that it reads."""

    def __init__(
        self, manifest: Node, findings: Findings, on_input: Callable[[str], None], roots: Sequence[Path]
    ) -> None:
        self._roots = roots
        self._address = Address.of(manifest.document.uri)
        self._findings = findings
        self._on_input = on_input
        self.inputs: list[str] = []

    def locate(self, name: str, at: Node) -> Path | None:
        """Resolve a path relative to the manifest, or report an error and return None.

        The file is published with the server, so it must be inside the manifest's folder, the working directory or one
        of `roots`.
        """
        if self._address.remote:
            self._refuse(
                at, f'a manifest from a URL cannot use the local path "{name}"', "download both, and read them first"
            )
            return None
        if "\0" in name or "://" in name:
            self._refuse(at, f"{at.steps[-1]} must be a path", "save the file beside the manifest")
            return None
        folder = self._address.path.parent
        real = Path(os.path.realpath(folder / name))
        if not any(real.is_relative_to(os.path.realpath(each)) for each in (folder, Path.cwd(), *self._roots)):
            message = f'"{name}" is outside the working directory and the manifest\'s folder'
            self._refuse(at, message, "move it beside the manifest")
            return None
        self._on_input((folder / name).as_uri())
        return folder / name

    def read(self, path: Path, at: Node) -> bytes | None:
        """Return a file's content, or report an error and return None."""
        try:
            if path.is_file():
                data = path.read_bytes()
                self.inputs.append(path.as_uri())
                return data
            cause = "it is not a file" if path.exists() else "there is no such file"
        except OSError as error:
            cause = str(error.strerror)
        siblings = [each.name for each in path.parent.glob("*") if each.name != path.name]
        help = did_you_mean(nearest(path.name, siblings), "a path is relative to the manifest")
        self._findings.error(at.place, "unreadable", f"cannot read {at.value}: {cause}", help)
        return None

    def locate_folder(self, name: str, at: Node) -> Path | None:
        """Locate a folder that must exist."""
        if (path := self.locate(name, at)) is None or path.is_dir():
            return path
        siblings = [each.name for each in self._address.path.parent.glob("*/")]
        help = did_you_mean(nearest(name, siblings), "a path is relative to the manifest")
        self._findings.error(at.place, "unreadable", f'there is no folder "{name}"', help)
        return None

    def check_dependencies(self, requirements: tuple[str, ...], at: Node) -> tuple[str, ...]:
        """Return the manifest's Python requirements, and report an error if a remote manifest has any.

        Installing a package runs its code, which a downloaded manifest is not trusted to do.
        """
        if requirements and self._address.remote:
            self._refuse(at, "a manifest from a URL cannot add dependencies", "download it, and read it first")
        return requirements

    def _refuse(self, at: Node, message: str, help: str) -> None:
        self._findings.error(at.place, "refused", message, help)
