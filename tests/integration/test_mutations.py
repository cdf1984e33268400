"""Mutation testing: the share of planted faults that a server's generated suite catches.

A seeded sample is planted by default. `MUTATIONS=all pytest -s` plants every fault and lists those that were missed.
"""

import hashlib
import os
from collections import Counter

import mcpgen
from support import faults
from support.shared import ROOT, SHARED
from support.suites import run_suite

DOCUMENTS = [
    ROOT / "tests/testgen/depot.yaml",
    *(SHARED / "corpus" / name for name in ("petstore.yaml", "paypal-invoicing.json", "xero-files.yaml")),
]
EVERY_FEATURE = ROOT / "tests/testgen/front.yaml"


def test_faults_in_declarations_are_caught(tmp_path):
    builds = [passing_build(spec, tmp_path) for spec in DOCUMENTS]
    candidates = [(build.directory, fault) for build in builds for fault in faults.in_declarations(build.project)]
    kinds = sorted({fault.kind for _, fault in candidates})
    assert len(kinds) == 8
    planted = [each for kind in kinds for each in sample([c for c in candidates if c[1].kind == kind], 6)]
    assert share_caught(planted) >= 0.9


def test_faults_in_the_runtime_are_caught(tmp_path):
    directory = passing_build(EVERY_FEATURE, tmp_path).directory
    candidates = [(directory, fault) for fault in faults.in_runtime(directory, "front")]
    assert {fault.kind for _, fault in candidates} == set(faults.RUNTIME_MODULES)
    assert share_caught(sample(candidates, 30)) >= 0.6


def passing_build(spec, tmp_path):
    build = mcpgen.build(spec, tmp_path / spec.stem)
    run = run_suite(build.directory)
    assert run.code == 0, run.output
    return build


def sample(candidates, count):
    """Return the candidates with the lowest hashes, so that a new or changed one displaces at most one other."""
    if os.environ.get("MUTATIONS") == "all":
        return candidates
    return sorted(candidates, key=lambda each: hashlib.sha256(each[1].place.encode()).digest())[:count]


def share_caught(planted):
    """Plant each fault in turn, print the counts by kind, and return the share that was caught."""
    caught = Counter()
    for directory, fault in planted:
        if is_caught(directory, fault):
            caught[fault.kind] += 1
        else:
            print(f"missed: {fault.place}", flush=True)
    for kind, count in Counter(fault.kind for _, fault in planted).items():
        print(f"{kind}: caught {caught[kind]} of {count}")
    print(f"caught {caught.total()} of {len(planted)}")
    return caught.total() / len(planted)


def is_caught(directory, fault):
    faulty = {directory / path: data for path, data in fault.files().items()}
    assert faulty, f"{fault.place} changes nothing"
    original = {file: file.read_bytes() for file in faulty}
    write(faulty)
    others = sorted(map(str, directory.glob("tests/test_*.py")))
    run = run_suite(directory, "-x", "--tb=no", "tests/tools", *others)
    write(original)
    return run.code != 0


def write(files):
    for file, data in files.items():
        file.write_bytes(data)
        # Python trusts bytecode if its source has the same size and was written in the same second.
        for compiled in file.parent.glob(f"__pycache__/{file.stem}.*"):
            compiled.unlink()
