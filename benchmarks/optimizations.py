"""What each optimization of the HTTP server saves. One that saves less than the target is not worth its code."""

import shutil
import statistics
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from calls import SMALL, TOOLS, compare
from harness import contenders, shop
from harness.tables import print_table, target

# Two processes of one server differ by a few percent, so each is started several times.
STARTS, LEAST_SAVING = 9, 0.03
TIMER_PER_REQUEST = """
def _watch_soon(self, channel):
    if channel._deadline:
        channel._deadline.cancel()
    channel._deadline = channel.loop.call_later(_SWEEP_SECONDS, channel.watch, self._service.settings.request_timeout)

def _stop(self, stop=HttpChannel.stop):
    if self._deadline:
        self._deadline.cancel()
    stop(self)

Endpoint._watch_soon, HttpChannel.stop = _watch_soon, _stop
"""
# A module of the runtime, and the code to append to it to turn the optimization off.
WITHOUT = {
    "Corking: a response's head and body in one write": ("server/connections.py", "CorkedProtocol = LimitedProtocol"),
    "One timeout sweep, in place of timers for each request": ("server/http.py", TIMER_PER_REQUEST),
}


def patched(module, code, spec, api, ca):
    copy = spec.with_stem(Path(module).stem)
    shutil.copytree(spec.with_suffix(""), copy.with_suffix(""), dirs_exist_ok=True)
    [path] = copy.with_suffix("").glob(f"*/_runtime/{module}")
    path.write_text(f"{path.read_text('utf-8')}\n{code}\n", "utf-8")
    return contenders.mcpgen(copy, api, ca)


def cells(label, row, runs):
    kept, without = (statistics.median(times[row][name] for times in runs) for name in ("mcpgen", label))
    saving = 1 - kept / without
    return [label, row.label, kept, without, target(f"{saving:.1%}", saving >= LEAST_SAVING)]


def main():
    servers = {"mcpgen": contenders.mcpgen} | {label: partial(patched, *patch) for label, patch in WITHOUT.items()}
    with TemporaryDirectory() as scratch:
        spec = contenders.built(shop.write(Path(scratch), TOOLS))
        runs = [compare(servers, spec, SMALL)[0] for _ in range(STARTS)]
    rows = [cells(label, row, runs) for label in WITHOUT for row in SMALL]
    print_table(["Optimization", "Call", "With (µs)", "Without (µs)", f"Saving (target {LEAST_SAVING:.0%})"], rows)


if __name__ == "__main__":
    main()
