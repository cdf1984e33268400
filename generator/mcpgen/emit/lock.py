"""The lock file, which says what a build wrote, so that the next can tell it from what people wrote."""

import hashlib
import re
from pathlib import Path

import msgspec

from ..diagnostics import Place, SpecError
from ..runtime import __version__

LOCK = "mcpgen.lock"
_FORMAT = 2
UNSAFE_PATH = re.compile(r"(?:^|/)\.{0,2}(?:/|\Z)|^.:|[\\\x00]")


class _Versioned(msgspec.Struct, frozen=True):
    format: int


class BuildOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    """The options that shaped a server. They hold no folder, which would differ between machines."""

    name: str = ""
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    overlays: tuple[str, ...] = ()
    """Their file names."""
    templates: tuple[str, ...] = ()
    """Their paths within the folder of --templates."""
    manifest_templates: tuple[str, ...] = ()


NO_OPTIONS = BuildOptions()


class Lock(_Versioned, frozen=True, omit_defaults=True, kw_only=True):
    mcpgen: str = ""
    """The version that wrote the files. Empty in format 1."""
    files: dict[str, str]
    """The digest of each file, by path."""
    pending: dict[str, str] = {}
    """What a build is putting in place. It is there only during a build, or after one that was killed."""
    options: BuildOptions = NO_OPTIONS

    @classmethod
    def of(
        cls, files: dict[str, str], pending: dict[str, str] | None = None, options: BuildOptions = NO_OPTIONS
    ) -> "Lock":
        return cls(_FORMAT, mcpgen=__version__, files=files, pending=pending or {}, options=options)

    def vouches_for(self, path: str, digest: str) -> bool:
        return digest in (self.files.get(path), self.pending.get(path))

    def paths(self) -> set[str]:
        return {*self.files, *self.pending} - {LOCK}

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self, order="deterministic")) + b"\n"


def with_line_feeds(data: bytes) -> bytes:
    """Undoes a CRLF checkout. Git takes a file with a NUL in it for binary, and leaves that alone."""
    return data if b"\0" in data else data.replace(b"\r\n", b"\n")


def digest(data: bytes) -> str:
    return hashlib.sha256(with_line_feeds(data)).hexdigest()


def read_lock(directory: Path) -> Lock:
    file = directory / LOCK
    if not file.exists():
        return Lock.of({})
    data = file.read_bytes()
    try:
        if (found := msgspec.json.decode(data, type=_Versioned).format) > _FORMAT:
            message = f"a newer mcpgen wrote this lock file, in format {found}; this one reads format {_FORMAT}"
            raise _unusable(file, message, "upgrade mcpgen")
        lock = msgspec.json.decode(data, type=Lock)
        if outside := sorted(filter(UNSAFE_PATH.search, lock.paths())):
            raise ValueError(f"{outside[0]!r} is not a path inside the folder")
    except (msgspec.DecodeError, ValueError) as error:
        raise _unusable(file, f"the lock file is damaged: {error}", "restore it from version control") from None
    return lock


def salvage_options(directory: Path) -> BuildOptions:
    """The options at the end of a damaged lock file. A merge conflict is usually in the digests before them."""
    _, key, rest = (directory / LOCK).read_bytes().rpartition(b'"options":')
    try:
        return msgspec.json.decode(b"{" + key + rest, type=dict[str, BuildOptions])["options"]
    except (msgspec.DecodeError, ValueError, KeyError):
        return NO_OPTIONS


def _unusable(file: Path, message: str, remedy: str) -> SpecError:
    help = f"{remedy}, or build with --force to overwrite the generated files and any edits to them"
    return SpecError.at(Place(str(file)), "lock", message, help)
