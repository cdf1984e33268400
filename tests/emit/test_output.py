import errno
import itertools
import json
import os
import py_compile
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mcpgen.diagnostics import SpecError
from mcpgen.emit.output import compare, write
from support.emitted import contents

OLD = {"same.txt": b"same\n", "a/changed.py": b"x = 1\n", "b/c/stale.py": b"stale\n"}
NEW = {"same.txt": b"same\n", "a/changed.py": b"x = 2\n", "d/added.txt": b"added\n"}
THIRD = {"same.txt": b"same\n", "a/changed.py": b"x = 3\n"}
CHANGES = [(Path, "write_bytes"), (Path, "replace"), (Path, "unlink"), (Path, "mkdir"), (shutil, "copy2")]


@pytest.fixture
def out(tmp_path):
    write(OLD, tmp_path / "out")
    (tmp_path / "out/a/own.txt").write_bytes(b"own")
    return tmp_path / "out"


def holds(directory, files):
    found = contents(directory)
    return found.pop("mcpgen.lock") and found == files | {"a/own.txt": b"own"} and not compare(files, directory)


def refusal(files, directory, **options):
    before = contents(directory.parent)
    with pytest.raises(SpecError) as raised:
        write(files, directory, **options)
    assert contents(directory.parent) == before
    return str(raised.value)


def fail_at(step, fault, patch):
    """Have the change to the disk with this number call `fault` first."""
    counter = itertools.count()
    for owner, name in CHANGES:

        def counted(*arguments, real=getattr(owner, name), **options):  # noqa: B008
            if next(counter) == step:
                fault()
            return real(*arguments, **options)

        patch.setattr(owner, name, counted)


def killed_at(step, files, directory):
    if not (child := os.fork()):
        try:
            fail_at(step, lambda: os.kill(os.getpid(), signal.SIGKILL), pytest.MonkeyPatch())
            write(files, directory)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def test_compare_lists_what_a_build_would_change_and_writes_nothing(out):
    before = contents(out)
    expected = ["changed: a/changed.py", "left over: b/c/stale.py", "missing: d/added.txt", "changed: mcpgen.lock"]
    assert list(map(str, compare(NEW, out))) == expected
    assert contents(out) == before
    assert len(compare(NEW, out / "absent")) == 4
    assert not (out / "absent").exists()


def test_stale_files_go_with_their_folders_and_the_users_own_stay(out):
    py_compile.compile(out / "b/c/stale.py")
    py_compile.compile(out / "a/changed.py")
    untouched = (out / "same.txt").stat()
    write(NEW, out)
    assert holds(out, NEW)
    assert not (out / "b").exists()
    assert (out / "same.txt").stat().st_mtime_ns == untouched.st_mtime_ns
    assert write(NEW, out) == []


@pytest.mark.parametrize(
    ("path", "said"), [("same.txt", "was edited"), ("b/c/stale.py", "was edited"), ("d/added.txt", "in the way")]
)
def test_someones_work_stops_a_build_unless_forced(out, path, said):
    (out / path).parent.mkdir(exist_ok=True)
    (out / path).write_bytes(b"mine")
    assert f"{out / path}: error: this file" in (message := refusal(NEW, out))
    assert said in message
    write(NEW, out, force=True)
    assert holds(out, NEW)


def test_a_file_or_folder_in_the_wrong_place_is_never_removed(out):
    (out / "d").write_bytes(b"mine")
    assert "cannot write" in refusal(NEW, out, force=True)
    assert "cannot write" in refusal({"a": b""}, out, force=True)
    assert "cannot write" in refusal(NEW, out / "d", force=True)


def test_a_crlf_checkout_is_neither_drift_nor_an_edit(out):
    for path, data in contents(out).items():
        (out / path).write_bytes(data.replace(b"\n", b"\r\n"))
    assert compare(OLD, out) == []
    write(NEW, out)
    assert compare(NEW, out) == []


def test_line_ends_count_in_a_binary_file(out):
    write({"image": b"\0\r\n"}, out)
    write({"image": b"\0\n"}, out)
    assert (out / "image").read_bytes() == b"\0\n"


@pytest.mark.parametrize(
    ("lock", "said"),
    [(b"<<<<<<< HEAD", "damaged"), (b"", "damaged"), (b'{"format": 1}', "damaged"), (b'{"format": 3}', "newer mcpgen")],
)
def test_an_unusable_lock_stops_a_build_unless_forced(out, lock, said):
    (out / "mcpgen.lock").write_bytes(lock)
    assert said in refusal(OLD, out)
    write(OLD, out, force=True)
    assert holds(out, OLD)


@pytest.mark.parametrize("path", ["../beside", "a/../../beside", "{parent}/beside", "..\\beside", "link/beside"])
def test_a_lock_cannot_reach_outside_its_folder(out, path):
    (out.parent / "beside").write_bytes(OLD["same.txt"])
    (out / "link").symlink_to(out.parent)
    lock = json.loads((out / "mcpgen.lock").read_bytes())
    lock["files"][path.format(parent=out.parent)] = lock["files"]["same.txt"]
    (out / "mcpgen.lock").write_text(json.dumps(lock))
    assert "folder" in refusal(NEW, out)


def test_a_link_is_replaced_and_never_written_through(out):
    (out.parent / "beside").write_bytes(b"mine")
    (out / "a/changed.py").unlink()
    (out / "a/changed.py").symlink_to(out.parent / "beside")
    write(NEW, out, force=True)
    assert holds(out, NEW)
    assert (out.parent / "beside").read_bytes() == b"mine"


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_build_that_fails_at_any_step_changes_nothing(out, error):
    def fault():
        raise error

    before = contents(out)
    for step in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            fail_at(step, fault, patch)
            try:
                write(NEW, out)
                break
            except (SpecError, KeyboardInterrupt):
                assert contents(out) == before
                assert not (out / "d").exists()
    assert step > 10
    assert holds(out, NEW)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("then", [OLD, NEW, THIRD])
def test_the_next_build_recovers_from_builds_killed_at_any_step(out, then):
    for step in itertools.count():
        write(OLD, out)
        if not killed_at(step, NEW, out):
            break
        killed_at(step, THIRD, out)
        write(then, out)
        assert holds(out, then)
    assert step > 10


def test_builds_into_one_folder_take_turns(out):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [NEW, THIRD] * 10, itertools.repeat(out)))
    assert holds(out, NEW) or holds(out, THIRD)
