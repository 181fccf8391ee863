"""Draws each GPU stage's time beside the least that its bytes could take."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .peers import Line

COEFFICIENT_BYTES = 2
# Each wavelet level after the first has a quarter of the samples of the one before. It reads and
# writes each of them once, as four bytes.
LOWER_LEVELS = 2 * 4 / 3
ROW_HEIGHT, LABEL_WIDTH, BAR_WIDTH, NOTE_WIDTH = 17, 150, 170, 150
STYLE = """text{font:12px sans-serif;fill:#222}.title{font-weight:bold}
.time{fill:#8db4e2}.floor{fill:#1f4e8c}.page{fill:#fff}"""


class Stage(NamedTuple):
    """Microseconds per image."""

    name: str
    time: float
    floor: float


def stages(line: Line, ceilings: Line) -> Iterator[Stage]:
    """Take a throughput line of the `workloads` bench, and the line of `ceilings_bench`."""
    samples, pixel_bytes = float(line["samples"]), float(line["pixel_bytes"])
    wavelet_bytes = samples * (COEFFICIENT_BYTES + LOWER_LEVELS) + pixel_bytes
    for operation, link in (("decode", "upload"), ("encode", "download")):
        if f"{operation}_us" not in line:
            continue
        coded = float(line["encoded_bytes" if operation == "encode" else "file_bytes"])
        floors = {
            link: coded / float(ceilings[link]),
            "blocks": (coded + samples * COEFFICIENT_BYTES) / float(ceilings["memory"]),
            "wavelet": wavelet_bytes / float(ceilings["memory"]),
        }
        for name, floor in floors.items():
            yield Stage(f"{operation}: {name}", float(line[f"{operation}_{name}_us"]), floor)


def svg(workloads: Mapping[str, Sequence[Stage]]) -> str:
    """Draw a panel for each workload, two to a row, each on its own scale."""
    panel_width = LABEL_WIDTH + BAR_WIDTH + NOTE_WIDTH
    panel_height = ROW_HEIGHT * (max(map(len, workloads.values())) + 2)
    width, height = 2 * panel_width, panel_height * ((len(workloads) + 1) // 2) + 2 * ROW_HEIGHT
    legend = "A stage's device time per image in a batch. Dark: its ceiling, the time of its bytes."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">',
        f'<style>{STYLE}</style><rect class="page" width="{width}" height="{height}"/>',
        f'<text x="10" y="{height - ROW_HEIGHT}">{legend}</text>',
    ]
    for index, (name, rows) in enumerate(workloads.items()):
        left, top = 10 + index % 2 * panel_width, ROW_HEIGHT + index // 2 * panel_height
        scale, start = BAR_WIDTH / max(row.time for row in rows), left + LABEL_WIDTH - 20
        parts.append(f'<text class="title" x="{left}" y="{top}">{name}</text>')
        for number, row in enumerate(rows, start=1):
            y = top + number * ROW_HEIGHT
            parts.append(f'<text x="{left}" y="{y}">{row.name}</text>')
            for kind, time in (("time", row.time), ("floor", row.floor)):
                size = f'width="{time * scale:.1f}" height="12"'
                parts.append(f'<rect class="{kind}" x="{start}" y="{y - 10}" {size}/>')
            note = f"{row.time:.3g} µs, {row.time / row.floor:.1f}&#215; its ceiling"
            parts.append(f'<text x="{start + row.time * scale + 5:.0f}" y="{y}">{note}</text>')
    return "\n".join([*parts, "</svg>\n"])
