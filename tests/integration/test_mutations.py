"""Generated suites catch the faults that are planted in their servers."""

import hashlib
from collections import defaultdict

import mcpgen
from support import faults
from support.shared import ROOT, SHARED
from support.suites import run_suite

DOCUMENTS = [
    ROOT / "tests/testgen/depot.yaml",
    *(SHARED / "corpus" / name for name in ("petstore.yaml", "paypal-invoicing.json", "xero-files.yaml")),
]
EVERY_FEATURE = ROOT / "tests/testgen/front.yaml"
OF_EACH_KIND = {"declarations": 6, "runtime": 3}


def ticket(candidate):
    return hashlib.sha256(candidate[1].place.encode()).digest()


def drawn(candidates, count):
    """As many of each kind, by a lot that an edit elsewhere in the runtime does not draw afresh."""
    kinds = defaultdict(list)
    for directory, fault in candidates:
        kinds[fault.kind].append((directory, fault))
    return [each for kind, found in kinds.items() for each in sorted(found, key=ticket)[:count]]


def is_caught(directory, fault):
    faulty = {directory / path: data for path, data in fault.files().items()}
    assert faulty, f"{fault.place} changes nothing"
    sound = {file: file.read_bytes() for file in faulty}
    put(faulty)
    others = sorted(map(str, directory.glob("tests/test_*.py")))
    run = run_suite(directory, "-x", "--tb=no", "tests/tools", *others)
    put(sound)
    return run.code != 0


def put(files):
    for file, data in files.items():
        file.write_bytes(data)
        # Python would take a file that changed within the second, and kept its size, for the one that it compiled.
        for compiled in file.parent.glob(f"__pycache__/{file.stem}.*"):
            compiled.unlink()


def sound_build(spec, tmp_path):
    build = mcpgen.build(spec, tmp_path / spec.stem)
    run = run_suite(build.directory)
    assert run.code == 0, run.output
    return build


def test_the_suites_catch_95_percent(tmp_path):
    builds = [sound_build(spec, tmp_path) for spec in DOCUMENTS]
    declared = [(build.directory, fault) for build in builds for fault in faults.in_declarations(build.project)]
    front = sound_build(EVERY_FEATURE, tmp_path).directory
    coded = [(front, fault) for fault in faults.in_runtime(front, "front")]
    planted = drawn(declared, OF_EACH_KIND["declarations"]) + drawn(coded, OF_EACH_KIND["runtime"])
    missed = [f"{fault.kind}: {fault.place}" for directory, fault in planted if not is_caught(directory, fault)]
    print(f"caught {len(planted) - len(missed)} of {len(planted)}", *missed, sep="\n")
    assert len(planted) >= 50
    assert len({fault.kind for _, fault in planted}) == 9
    assert len(missed) <= 0.05 * len(planted), missed
