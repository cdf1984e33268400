"""`mcpgen diff`."""

from argparse import Namespace

from ..changes.formats import FORMATS
from ..compiler import diff
from .console import say, show_findings
from .options import compiling


def run(arguments: Namespace) -> int:
    with compiling(arguments) as options:
        changes = diff(arguments.old, arguments.new, **options)
    show_findings(changes.findings)
    say(FORMATS[arguments.format](changes))
    return 1 if changes.breaking else 0
