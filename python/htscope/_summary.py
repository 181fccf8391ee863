"""Sums of reports, and their tables, which lead with wall time and sort by cost."""

import heapq
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._table import Table

Summaries = dict[tuple[str, str], dict[str, int]]
Reports = Sequence[Mapping[str, Any]]

# The stages of a row. Totals, and times that overlap the stages, are left out.
STAGES = [
    *("parse", "plan", "flatten", "h2d", "classic_tier1", "ht_cleanup", "ht_refine", "dequant"),
    *("idwt", "deinterleave", "mct", "store", "dwt", "quantize", "ht_encode", "packetize"),
    *("status_d2h", "output_d2h", "d2h", "alloc", "staging", "submit", "wait", "other"),
]
JOB_STAGES = ["start", "read", "codec", "convert", "write", "other"]
# The times that are shown below the stages, without a share of the wall time.
OTHER_TIMES = {"total_us": "total_us", "queue_us": "queueing before", "cpu_us": "processor time"}
# The totals that are shown for each kind of call, each with its name in the table.
TOTALS = {
    "count": "calls",
    "image_count": "images",
    "failed_count": "failed images",
    "pixel_count": "pixels",
    "page_faults": "page faults",
}
SLOWEST_CALLS = 5


def summarise(reports: Iterable[Mapping[str, Any]]) -> Summaries:
    return merge({(each["op"], each["path"]): {"count": 1, **each}} for each in reports)


def merge(parts: Iterable[Mapping[tuple[str, str], Mapping[str, Any]]]) -> Summaries:
    """Add up the integers. A key that was never measured stays out."""
    merged: Summaries = {}
    for part in parts:
        for group, keys in part.items():
            sums = merged.setdefault(group, {})
            for key, value in keys.items():
                if isinstance(value, int):
                    sums[key] = sums.get(key, 0) + value
    return dict(sorted(merged.items()))


def time_table(wall_us: int, outside_us: int) -> Table:
    parts = {"in htscope": wall_us - outside_us, "outside htscope": outside_us}
    return Table(["the block", "total µs", "share"], _shares(wall_us, parts))


def job_table(jobs: Reports) -> Table:
    parts = {stage: sum(job[f"{stage}_us"] for job in jobs) for stage in JOB_STAGES}
    rows = _shares(sum(parts.values()), parts) if jobs else []
    return Table([", ".join(dict.fromkeys(job["path"] for job in jobs)), "total µs", "share"], rows)


def stage_tables(summaries: Summaries, reports: Reports = ()) -> list[Table]:
    """Return a table for each kind of call, costliest first. `reports` adds percentiles."""
    kinds = sorted(summaries, key=lambda kind: -summaries[kind][_wall_key(summaries[kind])])
    return [
        _stage_table(
            " ".join(kind),
            summaries[kind],
            [it for it in reports if (it["op"], it["path"]) == kind],
        )
        for kind in kinds
    ]


def _stage_table(name: str, sums: Mapping[str, int], reports: Reports) -> Table:
    def spread(key: str) -> list[str]:
        values = sorted(report.get(key) or 0 for report in reports)
        ranks = [math.ceil(share * len(values)) - 1 for share in (0.5, 0.99) if values]
        return [f"{sums[key] // sums['count']:,}", *(f"{values[rank]:,}" for rank in ranks)]

    wall_key = _wall_key(sums)
    stages = {stage: sums.get(f"{stage}_us", 0) for stage in STAGES}
    rows = [
        [stage, *cells, *spread(wall_key if stage == "wall" else f"{stage}_us")]
        for stage, *cells in _shares(sums[wall_key], stages)
    ]
    for key, words in OTHER_TIMES.items():
        if sums.get(key) and key != wall_key:
            rows.append([words, f"{sums[key]:,}", "", *spread(key)])
    head = [name, "total µs", "share", "mean", *(["p50", "p99"] if reports else [])]
    totals = [f"{words}: {sums[key]:,}" for key, words in TOTALS.items() if sums.get(key)]
    return Table(head, rows, ", ".join(totals))


def slowest_calls(reports: Reports) -> Table:
    """Return a table of the slowest calls among those that have a label."""
    labelled = (report for report in reports if report.get("label"))
    slowest = heapq.nlargest(SLOWEST_CALLS, labelled, key=lambda report: report[_wall_key(report)])
    rows = [
        [it["label"], f"{it[_wall_key(it)]:,}", f"{it['image_count']:,}", _longest_stage(it)]
        for it in slowest
    ]
    return Table(["slowest calls", "wall µs", "images", "longest stage"], rows)


def _longest_stage(report: Mapping[str, Any]) -> str:
    return max(STAGES, key=lambda stage: report.get(f"{stage}_us") or 0)


def _wall_key(keys: Mapping[str, Any]) -> str:
    """An encode's row has its wall time as `total_us`."""
    return "wall_total_us" if "wall_total_us" in keys else "total_us"


def _shares(wall_us: int, parts: Mapping[str, int]) -> list[list[str]]:
    """A row for the wall time, and then one for each part that took any, from the largest."""
    by_cost = sorted((part for part in parts.items() if part[1]), key=lambda part: -part[1])
    return [
        [name, f"{us:,}", f"{us / max(wall_us, 1):.0%}"]
        for name, us in [("wall", wall_us), *by_cost]
    ]
