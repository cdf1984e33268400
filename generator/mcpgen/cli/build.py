"""`mcpgen build`."""

from argparse import Namespace

from ..compiler import Build, build, drift
from ..report import counted
from .console import say, show_findings
from .options import compiling
from .summary import summary


def run(arguments: Namespace) -> int:
    with compiling(arguments) as options:
        spec, output, templates = arguments.spec, arguments.output, arguments.templates
        if arguments.check:
            built = drift(spec, output, templates=templates, drop=arguments.drop, **options)
        else:
            built = build(spec, output, templates=templates, force=arguments.force, drop=arguments.drop, **options)
    if arguments.check:
        show_findings([each for each in built.findings if each.code in ("missing-option", "idle-filter")])
        say(_verdict(built))
        return 1 if built.differences else 0
    show_findings(built.findings)
    say(summary(built))
    return 0


def _verdict(built: Build) -> str:
    if not built.differences:
        return f"{built.directory} is current."
    edited = any(difference.edited for difference in built.differences)
    remedy = "Build again without --check" + ("; --force discards the edits." if edited else ".")
    if any(each.code == "missing-option" for each in built.findings):
        remedy = "Give the options of the last build, and check again."
    headline = f"{built.directory} differs from what a build would write in {counted(len(built.differences), 'file')}:"
    return "\n".join([headline, *(f"  {difference}" for difference in built.differences), remedy])
