"""Sums of reports, and their table."""

from collections.abc import Iterable, Mapping
from typing import Any

from ._table import Table

Summaries = dict[tuple[str, str], dict[str, int]]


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


def table_of(summaries: Summaries) -> Table:
    """A column for each kind of call, and a row for each key that is not 0 in all of them."""
    if not summaries:
        return Table(["no call was profiled"], [])
    columns = list(summaries.values())
    known = dict.fromkeys(key for sums in columns for key in sums)
    keys = [key for key in known if any(sums.get(key) for sums in columns)]
    rows = [[key, *(f"{sums[key]:,}" if key in sums else "" for sums in columns)] for key in keys]
    return Table(["sum of", *(f"{op} {path}" for op, path in summaries)], rows)
