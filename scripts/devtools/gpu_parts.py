"""The parts of gpu-check. Each takes the unpacked folder and returns a verdict."""

import argparse
import filecmp
import os
import re
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from . import (
    compare,
    corpus,
    encoder,
    findings,
    gpu_wgpu,
    jobs,
    mutants,
    part1,
    peers,
    performance,
    scaling,
    timing,
)
from .commands import Command, Finished, ToolError, attempt, cuda_tool, run

TIME_LIMIT_S = 240
# Racecheck is far slower than memcheck, so it gets more processes. Each costs a start of CUDA.
SANITIZER_PROCESSES = {"memcheck": 2, "racecheck": 8}
CLEAN_SUMMARY = re.compile(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards")
MOST_SEED_SAMPLES = 1 << 16
DAMAGED_FILES = 1000


class Verdict(NamedTuple):
    passed: bool
    figures: str
    details: str = ""


def _machine(root: Path) -> str:
    return run([root / "bin/htscope", "devices"]) + peers.processor_name()


def _link_folder(folder: Path, files: Iterable[Path]) -> Path:
    folder.mkdir(parents=True)
    for file in files:
        (folder / f"{file.parent.name}-{file.name}").symlink_to(file)
    return folder


def check_tests(root: Path) -> Verdict:
    env: dict[str, str | Path] = {
        "HTSCOPE_REQUIRE_CUDA": "1",
        "HTSCOPE_TESTDATA": root / "testdata",
        "HTSCOPE_BIN": root / "bin/htscope",
        "HTSCOPE_WHOLE_SWEEPS": "1",
    }
    programs = sorted((root / "tests").iterdir())
    with ThreadPoolExecutor(len(programs)) as pool:
        results = list(pool.map(lambda test: attempt([test], env, root, TIME_LIMIT_S), programs))
    output = "\n".join(result.output for result in results)
    counts = re.findall(r"(\d+) passed; (\d+) failed; (\d+) ignored", output)
    passed, failed, ignored = (sum(int(count[index]) for count in counts) for index in range(3))
    broken = {p.name: r for p, r in zip(programs, results, strict=True) if r.status != 0}
    details = sorted(set(re.findall(r"skipped[: ].*", output)))
    details += [f"{name}:\n{result.tail(40)}" for name, result in broken.items()]
    figures = f"{passed} passed, {failed} failed, {ignored} ignored, in {len(programs)} programs"
    if broken:
        figures += f"; not clean: {', '.join(broken)}"
    return Verdict(passed > 0 and not broken, figures, "\n".join(details))


def check_corpus(root: Path) -> Verdict:
    """Check each case alone on the GPU, then all files as batches against the CPU."""
    cases = corpus.cases_in(root / "corpus")
    decode: Command = [root / "bin/htscope", "decode", "--backend"]
    files = {root / "corpus" / case["file"] for case in cases}
    inputs = _link_folder(root / "compared/inputs", files)
    cpu, cuda = root / "compared/cpu", root / "compared/cuda"

    def decode_all(out: Path) -> Finished:
        command = [*decode, out.name, inputs, "-o", out, "--format", "raw"]
        return attempt(command, timeout=TIME_LIMIT_S)

    with ThreadPoolExecutor() as pool:
        batches = pool.map(decode_all, (cpu, cuda))
        tally = corpus.check(root / "corpus", cases, [*decode, "cuda"])
    details = tally.failures + [batch.tail(10) for batch in batches if batch.status != 0]
    names = sorted(path.name for path in cpu.glob("*.raw"))
    same, different, missing = filecmp.cmpfiles(cpu, cuda, names, shallow=False)
    details += [f"the backends differ on {name}" for name in different + missing]
    figures = (
        f"{tally.passed} of {len(cases)} cases pass; "
        f"in batches, {len(same)} of {len(names)} frames are identical on both backends"
    )
    passed = tally.passed == len(cases) and len(same) >= len(files) and not details
    recoded = _transcodes_agree(root, inputs, len(files))
    details.append(recoded.details)
    return Verdict(passed and recoded.passed, f"{figures}; {recoded.figures}", "\n".join(details))


def _transcodes_agree(root: Path, inputs: Path, count: int) -> Verdict:
    outs = [root / "transcoded/cpu", root / "transcoded/cuda"]
    details = []
    for out in outs:
        command: Command = [root / "bin/htscope", "transcode", inputs, "-o", out]
        finished = attempt([*command, "--backend", out.name], timeout=TIME_LIMIT_S)
        details += [finished.tail(10)] if finished.status != 0 else []
    names = sorted(path.name for path in outs[0].glob("*"))
    same, different, missing = filecmp.cmpfiles(outs[0], outs[1], names, shallow=False)
    details += [f"the backends transcode {name} differently" for name in different + missing]
    figures = f"{len(same)} of {count} files transcode to the same bytes"
    return Verdict(len(same) == count and not details, figures, "\n".join(details))


def _check_damaged(root: Path, sanitizer_program: Path, is_part1: bool) -> Verdict:
    """Decode damaged files in batches with intact ones, under memcheck, strictly and partially."""
    files = sorted((root / "testdata").glob("*.j[2p][ch]"))
    seeds = [file for file in files if file.name.startswith("part1") == is_part1]
    if is_part1:
        # The corpus has files in the block coder's other modes, which testdata lacks.
        cases = [case for case in corpus.cases_in(root / "corpus") if "part1" in case["tags"]]
        small = {case["file"] for case in cases if corpus.sample_count(case) <= MOST_SEED_SAMPLES}
        seeds += [root / "corpus" / name for name in sorted(small)]
    coder = "Part 1" if is_part1 else "HT"
    folder = root / f"damage/{coder}"
    intact = [f"{stem}.raw" for stem in mutants.write(folder / "inputs", seeds, DAMAGED_FILES)]
    # A damaged size field can ask for a large picture, which would only make the check slow.
    decode: Command = [root / "bin/htscope", "decode", folder / "inputs", "--max-memory", "16M"]
    memcheck: Command = [sanitizer_program, "--tool", "memcheck", "--print-limit", "3"]
    runs: dict[str, Command] = {
        "cpu": [*decode, "--backend", "cpu"],
        "strict": [*memcheck, *decode, "--backend", "cuda"],
        "partial": [*memcheck, *decode, "--backend", "cuda", "--allow-partial"],
    }

    def decode_all(name: str) -> Finished:
        return attempt([*runs[name], "-o", folder / name, "--format", "raw"], timeout=TIME_LIMIT_S)

    with ThreadPoolExecutor(len(runs)) as pool:
        results = dict(zip(runs, pool.map(decode_all, runs), strict=True))
    details = []
    for name in ("strict", "partial"):
        result = results[name]
        same = filecmp.cmpfiles(folder / "cpu", folder / name, intact, shallow=False)[0]
        # Status 1 says that some files were refused; a crash gives another.
        if result.status != 1 or not CLEAN_SUMMARY.search(result.output):
            details.append(f"damage, {name}: status {result.status}\n{result.tail(14)}")
        if len(same) < len(intact):
            details.append(f"damage, {name}: {len(same)} of {len(intact)} intact files are right")
    figures = f"{DAMAGED_FILES} damaged {coder} files beside {len(intact)} intact ones: "
    return Verdict(not details, figures + ("not clean" if details else "clean"), "\n".join(details))


def _encodes_to_sanitize(root: Path) -> dict[str, Command]:
    """Return the arguments of encodes of the test data's pixels, by name."""
    pictures, subsampled = root / "sanitized/pictures", root / "sanitized/yuv420.pgx"
    lossless = [file for file in (root / "testdata").glob("*.j2c") if "lossy" not in file.name]
    decode: Command = [root / "bin/htscope", "decode", "--backend", "cpu"]
    run([*decode, *lossless, "-o", pictures, "--format", "npy"])
    run([*decode, root / "testdata/yuv420.j2c", "-o", subsampled])
    # Tiny pictures cannot meet a size target, so those encodes get larger ones.
    larger = [pictures / f"{name}.npy" for name in ("rgb8-lossless", "noise-grey16", "levels5")]
    layout = ["--tile", "45x33", "--block", "16x32", "--levels", "3", "--tlm", "--plt"]
    return {
        "lossless": [pictures, subsampled],
        "lossy": [pictures, subsampled, "--qstep", "0.005"],
        "tiles": [*larger, subsampled, *layout],
        "refined": [*larger, "--qstep", "0.005", "--refine"],
        "target": [*larger, subsampled, "--bpp", "2"],
    }


def check_sanitizer(root: Path) -> Verdict:
    program = cuda_tool("compute-sanitizer")
    if program is None:
        raise ToolError("compute-sanitizer is needed: put it on PATH, or set CUDA_HOME")
    cases = [case for case in corpus.cases_in(root / "corpus") if "reduce" not in case]
    weights = {root / "corpus" / case["file"]: corpus.sample_count(case) for case in cases}
    for file in (root / "testdata").glob("*.j[2p][ch]"):
        weights[file] = file.stat().st_size

    # Racecheck follows every access to shared memory, and one Part 1 block makes millions. So it
    # gets only the small Part 1 files of testdata, while memcheck gets the corpus's too.
    slow = {root / "corpus" / case["file"] for case in cases if "part1" in case["tags"]}

    jobs: dict[str, tuple[str, Command]] = {}
    for tool, count in SANITIZER_PROCESSES.items():
        own = [file for file in weights if tool == "memcheck" or file not in slow]
        for index, shard in enumerate(corpus.shards(own, weights.__getitem__, count)):
            folder = _link_folder(root / f"sanitized/{tool}-{index}", shard)
            jobs[folder.name] = (tool, ["decode", folder])
    window = ["--reduce", "1", "--region", "67,33,101,150"]
    jobs["memcheck-region"] = ("memcheck", ["decode", root / "testdata/rgb8-lossless.j2c", *window])
    for name, arguments in _encodes_to_sanitize(root).items():
        for tool in SANITIZER_PROCESSES:
            out = root / f"sanitized/{tool}-{name}"
            jobs[out.name] = (tool, ["encode", *arguments, "-o", out])
    small = sorted((root / "testdata").glob("*.j[2p][ch]"))
    lossless = [
        file for file in small if file.name.startswith("part1") and "lossy" not in file.name
    ]
    transcodes: dict[str, Command] = {"kept": small, "regrouped": [*lossless, "--block=16x32"]}
    for tool in SANITIZER_PROCESSES:
        for name, arguments in transcodes.items():
            out = root / f"sanitized/{tool}-{name}"
            jobs[out.name] = (tool, ["transcode", *arguments, "-o", out])

    def sanitize(job: tuple[str, Command]) -> Finished:
        options = ["--tool", job[0], "--error-exitcode", "9", "--print-limit", "3"]
        htscope: Command = [root / "bin/htscope", *job[1], "--backend", "cuda"]
        command = [program, *options, "--show-backtrace", "device", *htscope]
        return attempt(command, timeout=TIME_LIMIT_S)

    with ThreadPoolExecutor(len(jobs) + 2) as pool:
        damage_checks = [
            pool.submit(_check_damaged, root, program, is_part1) for is_part1 in (False, True)
        ]
        results = dict(zip(jobs, pool.map(sanitize, jobs.values()), strict=True))
    dirty = [
        f"{name}:\n{result.tail(14)}"
        for name, result in results.items()
        if result.status != 0 or not CLEAN_SUMMARY.search(result.output)
    ]
    clean = f"{len(jobs) - len(dirty)} of {len(jobs)} processes are clean"
    work = f"{len(weights)} files, encodes and transcodes"
    figures = f"{' and '.join(SANITIZER_PROCESSES)} on {work}: {clean}"
    damaged = [check.result() for check in damage_checks]
    details = "\n".join(filter(None, [*dirty, *(each.details for each in damaged)]))
    passed = not dirty and all(each.passed for each in damaged)
    return Verdict(passed, "; ".join([figures, *(each.figures for each in damaged)]), details)


def check_encoder(root: Path, arguments: argparse.Namespace) -> Verdict:
    backend = arguments.backend or "cuda"
    programs = root / "bin/htscope", root / "bin/rate"
    found = encoder.check(*programs, root / "workloads", root / "encoder-references", backend)
    return Verdict(not found.misses, encoder.summary(found, backend), found.tables)


def check_timing(root: Path, arguments: argparse.Namespace) -> Verdict:
    probe = root / "timing/cupti_probe.cpp"
    lines = timing.check(root / "bin/timing", root / "workloads", probe, arguments.backend)
    return Verdict(*timing.tally(lines), "\n".join([_machine(root), *lines]))


def check_jobs(root: Path) -> Verdict:
    lines = []
    for backend in ("cuda", "cpu"):
        scratch = root / f"jobs-{backend}"
        lines += [
            f"On {backend}:",
            *jobs.check(root / "bin/htscope", backend, scratch, jobs.SIDE, jobs.FILES),
        ]
    return Verdict(*timing.tally(lines), "\n".join([_machine(root), *lines]))


def check_wgpu(root: Path) -> Verdict:
    lines = gpu_wgpu.check(root)
    return Verdict(*timing.tally(lines), "\n".join([_machine(root), *lines]))


def check_findings(root: Path) -> Verdict:
    htscope, total = root / "bin/htscope", len(findings.CASES)
    held, table = findings.check(htscope, root / "workloads", root / "testdata", root / "slow")
    return Verdict(held == total, f"{held} of {total} cases hold", f"{_machine(root)}\n{table}")


def check_compare(root: Path) -> Verdict:
    inputs = {"cuda": ("uhd-lossless", "0"), "cpu": ("slide-tiles", "1")}

    def tally(backend: str) -> compare.Tally:
        workload, threads = inputs[backend]
        file = min((root / "workloads" / workload).iterdir())
        flags = ["--backend", backend, "--threads", threads]
        return compare.check(root / "bin/htscope", file, flags, root / f"compare-{backend}")

    # The two run at once, so that each has a noisy neighbour, as on a shared CI machine.
    with ThreadPoolExecutor() as pool:
        tallies = dict(zip(inputs, pool.map(tally, inputs), strict=True))
    figures = "; ".join(f"{backend}: {each}" for backend, each in tallies.items())
    details = "\n".join(filter(None, (each.details for each in tallies.values())))
    return Verdict(all(each.holds() for each in tallies.values()), figures, details)


def check_python(root: Path) -> Verdict:
    tree, tiles = root / "python-check", root / "workloads/slide-tiles"
    env: dict[str, str | Path] = {
        "HTSCOPE_REQUIRE_CUDA": "1",
        "HTSCOPE_TESTDATA": root / "testdata",
        "PYTHONPATH": os.pathsep.join([str(tree / "python"), *sys.path[1:]]),
    }
    files = ["tests/python/test_gpu_libraries.py", "tests/python/test_workers.py"]
    timed: list[Command] = [
        ["benches/python/batch.py", tiles, root / "bin/workloads"],
        ["benches/python/threads.py", tiles],
        ["benches/python/series.py", root / "workloads/ct-series"],
    ]
    untimed: list[Command] = [
        ["benches/python/leaks.py"],
        ["benches/python/shared_file.py"],
        ["benches/python/many_files.py"],
        ["examples/data_loader.py", *sorted(tiles.iterdir())],
        ["-m", "pytest", "--quiet", "--tb=short", "-rs", *files],
    ]

    def check(arguments: Command) -> Finished:
        return attempt([sys.executable, *arguments], env, tree, TIME_LIMIT_S)

    results = list(map(check, timed))
    with ThreadPoolExecutor() as pool:
        results += pool.map(check, untimed)
    details = "\n".join([_machine(root), *(result.tail(80) for result in results)])
    figures = "; ".join(result.tail(1) for result in results)
    return Verdict(all(result.status == 0 for result in results), figures, details)


def check_neighbours(root: Path) -> Verdict:
    tree, tiles = root / "python-check", root / "workloads/slide-tiles"
    command: Command = [sys.executable, "benches/python/neighbours.py", tiles]
    result = attempt(command, {"PYTHONPATH": tree / "python"}, tree, TIME_LIMIT_S)
    return Verdict(result.status == 0, result.tail(1), result.tail(40))


def check_slides(root: Path) -> Verdict:
    """Time patches, and test slides, migration and series with the GPU."""
    tree = root / "python-check"
    env: dict[str, str | Path] = {
        "HTSCOPE_REQUIRE_CUDA": "1",
        "HTSCOPE_TESTDATA": root / "testdata",
        "HTSCOPE_BIN": root / "bin/htscope",
        "PYTHONPATH": os.pathsep.join([str(tree / "python"), *sys.path]),
    }
    files = [f"tests/python/test_{name}.py" for name in ("slides", "migrate", "series", "pictures")]
    commands: list[Command] = [
        ["benches/python/patches.py", root / "slide-tiles"],
        ["-m", "pytest", "--quiet", "--tb=short", "-rs", "-k", "not dask", *files],
    ]
    results = [attempt([sys.executable, *each], env, tree, TIME_LIMIT_S) for each in commands]
    details = "\n".join([_machine(root), *(result.tail(80) for result in results)])
    figures = "; ".join(result.tail(1) for result in results)
    return Verdict(all(result.status == 0 for result in results), figures, details)


def start_building_peers(
    root: Path, arguments: argparse.Namespace, pool: ThreadPoolExecutor
) -> dict[str, Future[Path]]:
    folder = root / "peers"
    built = {}
    if arguments.backend != "cpu":
        built["nvjpeg2k"] = pool.submit(peers.build_nvjpeg2k_bench, folder, folder, folder)
        built["ceilings"] = pool.submit(peers.build_ceilings_bench, folder, folder)
    if arguments.backend != "cuda":
        built["openjph"] = pool.submit(peers.build_openjph_bench, folder, folder, folder)
        built["openjpeg"] = pool.submit(part1.build_openjpeg_bench, folder, folder, folder)
    return built


def _programs(root: Path, built: dict[str, Future[Path]]) -> peers.Programs:
    sources = root / "peers"
    names = ("nvjpeg2k", "ceilings", "openjph", "openjpeg")
    nvjpeg2k, ceilings, openjph, openjpeg = (
        built[name].result() if name in built else None for name in names
    )
    nvimgcodec = peers.nvimgcodec_environment(sources / "packages", sources)
    ours = root / "bin/htscope", root / "bin/workloads"
    return peers.Programs(*ours, sources, nvjpeg2k, ceilings, openjph, openjpeg, nvimgcodec)


def check_scaling(root: Path, built: dict[str, Future[Path]]) -> Verdict:
    programs, workloads = _programs(root, built), root / "workloads"
    lines = scaling.check(programs, root / "bin/regions", workloads, root / "scaling")
    return Verdict(*timing.tally(lines), "\n".join([_machine(root), *lines]))


def check_peers(
    root: Path, arguments: argparse.Namespace, built: dict[str, Future[Path]], parts: Sequence[str]
) -> Verdict:
    ht = root / "workloads" if "peers" in parts else None
    classic = root / "part1-workloads" if "part1" in parts else None
    text, met, targets, errors = performance.compare(_programs(root, built), ht, classic, arguments)
    figures = f"{met} of {targets} targets are met; {len(errors)} runs failed"
    return Verdict(met == targets and not errors, figures, "\n".join([*errors, text]))
