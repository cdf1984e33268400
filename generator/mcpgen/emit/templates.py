"""Find templates, the user's before the built-in ones, and render them."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from .context import Context
from .home import TEMPLATES
from .jinja import Environment, problem, read_template
from .lock import LOCK, UNSAFE_PATH, with_line_feeds
from .output import create_file

SUFFIX = ".jinja"
_OTHER_SUFFIX = re.compile(r"\.(?:j2|jinja2)$")
_PARTIALS = "partials/"
_LITTER = re.compile(r"(?:^|/)(?:__pycache__|\.git|\.\w+_cache|\.DS_Store)(?:/|$)|(?:~|\.swp)$")


def files_under(folder: Path) -> dict[str, Path]:
    """By POSIX path from the folder, without what editors and tools leave behind."""
    found = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return {name: found[name] for name in sorted(found) if not _LITTER.search(name)}


def builtin_templates() -> list[str]:
    return list(files_under(TEMPLATES))


def copy_template(name: str, folder: Path) -> Path:
    """Put a built-in where it overrides itself. Its last path segments are enough, with or without `.jinja`."""
    builtins = builtin_templates()
    wanted = name.removesuffix(SUFFIX)
    matches = (
        [each for each in builtins if each.removesuffix(SUFFIX) == wanted]
        or [each for each in builtins if each.endswith(f"/{wanted}{SUFFIX}")]
        or [each for each in builtins if each.endswith(f"/{wanted}")]
    )
    if len(matches) != 1:
        raise problem(name, "this does not name one built-in template", f"choose from {', '.join(matches or builtins)}")
    target = folder / matches[0]
    create_file(target, (TEMPLATES / matches[0]).read_bytes())
    return target


def render_templates(context: Context, folders: Sequence[Path]) -> dict[str, bytes]:
    """A template's path is its file's path, with NAME for the package. One with TAG in it is rendered for each tag."""
    builtins = files_under(TEMPLATES)
    own = {name: file for folder in folders for name, file in _own_templates(folder, builtins).items()}
    by_output = {name.removesuffix(SUFFIX): (name, file) for name, file in (*builtins.items(), *own.items())}
    environment = Environment(builtins, own)
    files = {}
    for pattern, (name, file) in by_output.items():
        if name.startswith(_PARTIALS):
            continue
        for path, variables in _instances(pattern, context):
            if not name.endswith(SUFFIX):
                # The user's file may need its line ends. A built-in has CRLF only from a checkout.
                files[path] = read_template(file) if name in own else with_line_feeds(read_template(file))
            elif (data := environment.render(name, variables)).strip():
                files[path] = data
                if name in own and path.endswith(".py"):
                    _check_python(path, data, file)
    if folders:
        _check_paths(files, folders[-1])
    return files


def _check_python(path: str, source: bytes, template: Path) -> None:
    try:
        ast.parse(source)
    except SyntaxError as error:
        message = f"this makes a {path} that is not Python: {error.msg}"
        raise problem(template, message, f"its line {error.lineno} reads: {(error.text or '').strip()}") from None


def _check_paths(paths: Collection[str], folder: Path) -> None:
    """macOS and Windows take names that differ only in case for one."""
    taken = {LOCK: "the lock file"}
    taken |= {str(parent).lower(): f"the folder {parent}" for path in paths for parent in PurePosixPath(path).parents}
    for path in paths:
        if path.lower() in taken:
            message = f"a template makes {path}, which clashes with {taken[path.lower()]}"
            raise problem(folder, message, "rename it; an override has the very name that `mcpgen templates` lists")
        taken[path.lower()] = path


def _own_templates(folder: Path, builtins: Mapping[str, Path]) -> dict[str, Path]:
    if not folder.is_dir():
        raise problem(folder, "there is no such folder of templates", "create it, or correct the path")
    own = files_under(folder)
    for name, file in own.items():
        if file.name == LOCK:
            raise problem(folder, f"this holds a build's output, with {name}", "give templates a folder of their own")
        if UNSAFE_PATH.search(name.removesuffix(SUFFIX)) or not name.isprintable():
            raise problem(file, "not every system can hold a file of this name", "rename it")
        meant = _OTHER_SUFFIX.sub(SUFFIX, name)
        near = [each for each in (meant, f"NAME/{meant}") if each in builtins]
        if near and meant.endswith(SUFFIX) and name not in builtins:
            raise problem(file, "this overrides nothing where it stands", f"move it to {folder / near[0]}")
    return own


def _instances(pattern: str, context: Context) -> Iterator[tuple[str, Mapping[str, Any]]]:
    path = re.sub(_placeholder("NAME"), context.name, pattern)
    if not re.search(_placeholder("TAG"), pattern):
        yield path, vars(context)
        return
    for tag in context.tags:
        yield re.sub(_placeholder("TAG"), tag.module.name, path), {**vars(context), "tag": tag}


def _placeholder(word: str) -> str:
    return f"(?<![A-Za-z]){word}(?![A-Za-z])"
