"""Server CPU per call and memory, beside a hand-written TypeScript proxy and FastMCP. Also draws the chart."""

import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import uvloop
from harness import contenders, shop, work
from harness.chart import bar_chart
from harness.load import drive
from harness.readings import cpu_seconds, peak_rss_mb
from harness.tables import print_table, target
from harness.upstream import running_api

from support.shared import ROOT

TOOLS, FEW_TOOLS, CONNECTIONS = 500, 10, 32
ROUNDS, ROUND_SECONDS = 5, 0.6
SERVERS = {"mcpgen": contenders.mcpgen, "TypeScript": contenders.typescript, "FastMCP": contenders.fastmcp}
# V8 takes thousands of calls to optimize, and CPython a few.
WARM_UP = {"mcpgen": 1000, "TypeScript": 15_000, "FastMCP": 200}
FASTMCP_LEAD, MOST_MB = 10, 100


class Row(NamedTuple):
    label: str
    work: object
    lead: float
    """The target: how many times our CPU the TypeScript proxy takes."""


SMALL = [Row("GET, 1 KB reply", work.reading(1000), 1.5), Row("POST, 2 KB validated body", work.writing(2000), 1.5)]
CALLS = [*SMALL, Row("GET, 100 KB reply", work.reading(100_000), 4)]
LISTING = Row("tools/list", work.listing(TOOLS), 15)


def run(server, row, calls):
    """Seconds of the server's CPU, and of the clock."""
    before = cpu_seconds(server.child.pid)
    elapsed = uvloop.run(drive(server.port, row.work, range(calls), concurrency=CONNECTIONS, seconds=600))
    return cpu_seconds(server.child.pid) - before, elapsed


def microseconds(servers, row):
    """Each server's median over rounds in which they take turns."""
    calls, times = dict.fromkeys(servers, CONNECTIONS), {name: [] for name in servers}
    for name, server in servers.items():
        while (elapsed := run(server, row, calls[name])[1]) < ROUND_SECONDS:
            calls[name] = round(calls[name] * min(4, 1.2 * ROUND_SECONDS / elapsed))
    for _ in range(ROUNDS):
        for name, server in servers.items():
            times[name].append(run(server, row, calls[name])[0] / calls[name] * 1e6)
    return {name: statistics.median(each) for name, each in times.items()}


def compare(starters, spec, rows, ca=""):
    """Microseconds by row and server, and peak megabytes by server."""
    with running_api(ca) as api, ExitStack() as stack:
        servers = {name: stack.enter_context(start(spec, api, ca)) for name, start in starters.items()}
        for name, server in servers.items():
            for row in SMALL:
                run(server, row, WARM_UP.get(name, WARM_UP["mcpgen"]))
        times = {row: microseconds(servers, row) for row in rows}
        return times, {name: peak_rss_mb(server.child.pid) for name, server in servers.items()}


def lead(times, peer, wanted):
    ratio = times[peer] / times["mcpgen"]
    return target(f"{ratio:,.{2 if ratio < 10 else 1}f}x ({wanted}x)", ratio >= wanted)


def cells(row, times, suffix=""):
    leads = lead(times, "TypeScript", row.lead), lead(times, "FastMCP", FASTMCP_LEAD)
    return [row.label + suffix, *times.values(), *leads]


def main():
    with TemporaryDirectory() as scratch:
        spec, small_spec = (contenders.built(shop.write(Path(scratch), tools)) for tools in (TOOLS, FEW_TOOLS))
        plain, peaks = compare(SERVERS, spec, [*CALLS, LISTING])
        tls, tls_peaks = compare(SERVERS, spec, CALLS, Path(scratch, "ca.pem"))
        stock = {"mcpgen": contenders.mcpgen, "FastMCP": partial(contenders.fastmcp, mode="stock")}
        few, _ = compare(stock, small_spec, SMALL)

    rows = [cells(*each) for each in plain.items()] + [cells(*each, ", TLS") for each in tls.items()]
    print_table(["CPU per call, µs", *SERVERS, "Lead on TypeScript (target)", "Lead on FastMCP (target)"], rows)
    peaks = {name: max(peaks[name], tls_peaks[name]) for name in SERVERS}
    limit = target(f"under {MOST_MB}", peaks["mcpgen"] < MOST_MB)
    print_table(["Memory, MB", *SERVERS, "Target"], [["Peak RSS in those runs", *peaks.values(), limit]])
    rows = [[row.label, *times.values(), lead(times, "FastMCP", FASTMCP_LEAD)] for row, times in few.items()]
    print_table([f"CPU per call with {FEW_TOOLS} tools, µs", "mcpgen", "FastMCP, stock", "Lead (target)"], rows)

    title = f"Server CPU per call with {TOOLS} tools and {CONNECTIONS} connections. Shorter is better."
    chart = bar_chart(title, {row.label: times for row, times in plain.items()}, "µs")
    (ROOT / "docs/benchmarks.svg").write_text(chart, "utf-8")


if __name__ == "__main__":
    main()
