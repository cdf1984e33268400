"""Notices when a file that a build read has changed."""

import asyncio
import stat
from pathlib import Path
from typing import TypeAlias

from ..emit.templates import files_under
from ..read.addresses import Address

Stamp: TypeAlias = tuple[int, int, int] | None

_POLL_SECONDS = 0.2


class Watch:
    """Polls by path, which survives editors that replace a file, and works on mounted and shared folders."""

    def __init__(self, templates: Path | None) -> None:
        self._folders = [templates] if templates else []
        self._inputs: dict[Path, Stamp] = {}
        self._template_stamps = _stamp_folders(self._folders)

    def add(self, uri: str) -> None:
        """Call this before the file is read, so that an edit made during the build counts as a change."""
        if (address := Address.of(uri)).remote:
            return
        self._inputs[address.path] = _stamp(address.path)
        if self._inputs[address.path] is None:
            # A manifest's folder of templates, or what may become that.
            self._folders.append(address.path)
            self._template_stamps |= _stamp_folders([address.path])

    async def changed(self) -> None:
        """Returns once something has changed and the writing has stopped."""
        built = before = self._inputs, self._template_stamps
        while (now := self._look()) == built or now != before:
            before = now
            await asyncio.sleep(_POLL_SECONDS)

    def _look(self) -> tuple[dict[Path, Stamp], dict[Path, Stamp]]:
        return {path: _stamp(path) for path in self._inputs}, _stamp_folders(self._folders)


def _stamp_folders(folders: list[Path]) -> dict[Path, Stamp]:
    try:
        return {path: _stamp(path) for folder in folders for path in files_under(folder).values()}
    except (OSError, ValueError):
        # A folder went away while it was being listed.
        return {}


def _stamp(path: Path) -> Stamp:
    """None for what is missing, and for a pipe, which cannot be read again."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
