"""Formats the rows of a comparison as docs/performance.md."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from . import chart, layouts, peers
from .peers import ORDINARY, PART1_PREFIX, PINNED, Line, Row

NAMES = [workload.name for workload in peers.WORKLOADS]
PEERS = ("nvJPEG2000", "nvImageCodec", "OpenJPH", "OpenJPEG")
ONE, BATCH = "cuda decode, latency", "cuda decode, throughput"
ENCODE_ONE, ENCODE_BATCH = "cuda encode, latency", "cuda encode, throughput"


class Selection(NamedTuple):
    """One line of a table, with a cell for each workload."""

    label: str
    measure: str
    against: str
    prefix: str = ""


GPU = (
    Selection("GPU decode, one image", ONE + ORDINARY, "nvJPEG2000"),
    Selection("GPU decode, a batch", BATCH + ORDINARY, "nvJPEG2000"),
    Selection("GPU decode, a batch in pinned memory", BATCH + PINNED, "nvJPEG2000"),
    Selection("GPU decode, a batch", BATCH + ORDINARY, "nvImageCodec"),
    Selection("GPU encode, one image", ENCODE_ONE, "nvJPEG2000"),
    Selection("GPU encode, a batch", ENCODE_BATCH, "nvJPEG2000"),
    Selection("GPU decode of Part 1, one image", ONE + ORDINARY, "nvJPEG2000", PART1_PREFIX),
    Selection("GPU decode of Part 1, a batch", BATCH + ORDINARY, "nvJPEG2000", PART1_PREFIX),
    Selection("GPU decode of Part 1, a batch", BATCH + ORDINARY, "nvImageCodec", PART1_PREFIX),
)
CPU = (
    *(
        Selection(f"CPU {operation}, {name}", f"cpu {operation}, 1 thread, {name}", "OpenJPH")
        for operation in ("decode", "encode")
        for name in ("AVX2", "AVX-512")
    ),
    Selection("CPU decode of Part 1", "cpu decode, 1 thread", "OpenJPEG", PART1_PREFIX),
)
OURSELVES = (
    Selection(
        "transcode a batch on the GPU", "cuda transcode, throughput", "decoding", PART1_PREFIX
    ),
    Selection("decode one frame on 16 threads", "cpu decode, 16 threads", "16 processes"),
    *(
        Selection(f"command, {job}, {threads}", f"command: {job}, {threads}", "library")
        for job in ("decode", "encode PNM", "encode NPY")
        for threads in ("1 thread", "16 threads")
    ),
)
LAYOUT_COLUMNS = {
    "decode, one image": (ONE + ORDINARY, ONE),
    "decode, a batch": (BATCH + ORDINARY, BATCH),
    "a batch in pinned memory": (BATCH + PINNED,),
    "encode, one image": (ENCODE_ONE,),
    "encode, a batch": (ENCODE_BATCH,),
}


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cell(row: Row | None, precise: bool = False) -> str:
    if row is None:
        return ""
    ratio = f"{row.speed_ratio:.{2 if precise or row.speed_ratio < 1.5 else 1}f}×"
    return f"{_figure(row.ours)} : {_figure(row.theirs)}, **{ratio}**"


def _table(head: Sequence[str], lines: Iterable[Sequence[str]], labels: int) -> str:
    """Leave out the lines that have nothing but their labels."""
    filled = [line for line in lines if any(line[labels:])]
    return peers.markdown([head, *filled]) if filled else "These were not measured."


def _list(rows: Iterable[Row]) -> str:
    items = (
        f"- {row.workload}, {row.measure}, against {row.against}: {_cell(row, precise=True)}"
        + (f" where the target is {row.target:.3g}×" if row.target else "")
        for row in rows
    )
    return "\n".join(items) or "None."


class _Page:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = {(row.workload, row.measure, row.against): row for row in rows}

    def _select(self, line: Selection) -> Iterator[Row | None]:
        return (self.rows.get((line.prefix + name, line.measure, line.against)) for name in NAMES)

    def matrix(self, selections: Sequence[Selection]) -> str:
        lines = ([it.label, it.against, *map(_cell, self._select(it))] for it in selections)
        return _table(["", "against", *NAMES], lines, labels=2)

    def layouts(self) -> str:
        def cell(name: str, measures: Sequence[str]) -> str:
            found = (self.rows.get((name, measure, "nvJPEG2000")) for measure in measures)
            return _cell(next(filter(None, found), None))

        names = [*(layout.name for layout in layouts.LAYOUTS), *layouts.DELIVERIES]
        lines = ([name, *(cell(name, it) for it in LAYOUT_COLUMNS.values())] for name in names)
        return _table(["", *LAYOUT_COLUMNS], lines, labels=1)

    def distances(self, throughputs: Mapping[str, Line], ceilings: Line) -> str:
        def cell(row: Row | None) -> str:
            if row is None:
                return ""
            line, decodes = throughputs[row.workload], "decode" in row.measure
            coded = float(line["file_bytes" if decodes else "encoded_bytes"])
            limits = {
                "link": coded / float(ceilings["upload" if decodes else "download"]),
                "memory": (coded + float(line["pixel_bytes"])) / float(ceilings["memory"]),
            }
            name = max(limits, key=limits.__getitem__)
            return f"**{_figure(row.ours / limits[name])}×** the {name}'s {_figure(limits[name])}"

        own = (line for line in GPU if line.against == "nvJPEG2000")
        lines = ([line.label, *map(cell, self._select(line))] for line in own)
        return _table(["", *NAMES], lines, labels=1)


def write(
    folder: Path, devices: str, rows: Sequence[Row], throughputs: Mapping[str, Line], ceilings: Line
) -> None:
    """Take our lines for large batches by workload, and the line of `ceilings_bench`."""
    page = _Page(rows)
    gpus = [line for line in devices.splitlines() if line.startswith("cuda 0")]
    variations = (
        row for row in rows if row.against == "cleanup only" or "frames to" in row.measure
    )
    lost = (row for row in rows if row.against in PEERS and row.speed_ratio < 1)
    text = Template((Path(__file__).parent / "page.md").read_text(encoding="utf-8")).substitute(
        machine="\n".join([*gpus, peers.processor_name()]),
        gpu=page.matrix(GPU),
        layouts=page.layouts(),
        cpu=page.matrix(CPU),
        distances=page.distances(throughputs, ceilings),
        ourselves=page.matrix(OURSELVES),
        variations=_list(row._replace(target=0) for row in variations),
        lost=_list(row._replace(target=0) for row in lost),
        missed=_list(row for row in rows if row.is_missed),
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "performance.md").write_text(text, encoding="utf-8")
    measured = [name for name in NAMES if name in throughputs]
    if panels := {name: list(chart.stages(throughputs[name], ceilings)) for name in measured}:
        (folder / "performance.svg").write_text(chart.svg(panels), encoding="utf-8")
