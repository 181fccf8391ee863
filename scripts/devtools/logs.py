"""Checks `htscope report` on a million real rows: its time, its memory and its figures."""

import json
import resource
import time
from pathlib import Path

from .commands import peak_bytes, run
from .timing import claim

FILES, RUNS = 20, 50_000
MOST_SECONDS = 5
MOST_BYTES = 100_000_000


def check(htscope: Path, folder: Path) -> list[str]:
    """One process writes both its rows and their summary. The rows take 1 GB in `folder`."""
    for name in ("pictures", "rows"):
        (folder / name).mkdir()
    for number in range(FILES):
        side = 4 + number
        samples = bytes(place * place % 251 for place in range(side * side))
        (folder / f"pictures/{number}.pgm").write_bytes(b"P5 %d %d 255\n" % (side, side) + samples)
    run([htscope, "encode", folder / "pictures", "-o", folder / "coded", "--levels", "1"])
    flags = ["--batch", "1", "--backend", "cpu", "--runs", str(RUNS), "--no-findings"]
    switches: dict[str, str | Path] = {
        "J2K_PROFILE_STAGES": "summary",
        "HTSCOPE_RECORD": folder / "rows",
    }
    output = run([htscope, "profile", folder / "coded", *flags], switches)
    (line,) = (each for each in output.splitlines() if each.startswith("j2k_profile_summary"))
    summary = dict(pair.split("=") for pair in line.split()[4:])

    (log,) = (folder / "rows").iterdir()
    command: list[str | Path] = [htscope, "report", log, "--json", folder / "report.json"]
    peak = peak_bytes(command)
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    run(command)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    processor = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    (group,) = json.loads((folder / "report.json").read_text())["groups"]
    reported = {"count": str(group["count"])} | {
        f"{key}_{name}": str(figure)
        for key, figures in group["keys"].items()
        for name, figure in figures.items()
        if figure is not None
    }
    rows = f"{group['count']:,} rows of {log.stat().st_size / 1e6:.0f} MB"
    return [
        claim(seconds <= MOST_SECONDS, f"{rows} in {seconds:.2f} s ({processor:.2f} s of CPU)"),
        claim(peak <= MOST_BYTES, f"{rows} in {peak / 1e6:.0f} MB"),
        claim(
            reported == summary and group["count"] >= FILES * RUNS,
            f"{len(summary)} figures against the summary",
        ),
    ]
