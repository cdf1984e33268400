"""Helpers with which generated modules load their data files and collect their tools."""

import json
from operator import attrgetter
from pathlib import Path

from .declarations import JsonObject, Tool


def read_bytes(module_file: str, path: str) -> bytes:
    """Read a file at a path relative to the module's folder."""
    return (Path(module_file).parent / path).read_bytes()


def read_json(module_file: str, path: str) -> JsonObject:
    """Read a JSON object at a path relative to the module's folder."""
    document: JsonObject = json.loads(read_bytes(module_file, path))
    return document


def by_name(*groups: tuple[Tool, ...]) -> tuple[Tool, ...]:
    """Merge groups of tools into one tuple, sorted by name."""
    return tuple(sorted((tool for group in groups for tool in group), key=attrgetter("name")))
