import json
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote_to_bytes

import pytest
from prometheus_client.parser import text_string_to_metric_families

import htscope
from htscope._table import Table
from instances import write_series
from support import (
    BACKENDS,
    GREY,
    RGB,
    SMALL,
    TESTDATA,
    lines_of,
    needs_simulator,
    noise,
    run_script,
)

STAGES = "parse plan flatten h2d ht_cleanup ht_refine dequant idwt mct store"


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_block_collects_the_reports_of_its_calls(backend):
    decoder = htscope.Decoder(backend=backend)
    decoder.decode(SMALL)
    with htscope.profile() as outer:
        decoder.decode(SMALL)
        with htscope.profile() as inner, ThreadPoolExecutor(1) as pool:
            pool.submit(decoder.decode_batch, [SMALL, GREY]).result()
        htscope.encode(noise((20, 20)), backend=backend)
        decoder.decode(SMALL)
    decoder.decode(SMALL)

    op = f"{backend}_htj2k"
    single, batch, encoded, last = outer.reports
    assert inner.reports == [batch]
    assert (batch["op"], batch["path"], batch["image_count"]) == (op, "decode_batch", 2)
    assert (encoded["op"], encoded["path"], encoded["input_bytes"]) == (
        f"{op}_encode",
        "encode",
        400,
    )
    assert single["total_us"] == sum(single[f"{stage}_us"] for stage in STAGES.split()) > 0
    sums = outer.summaries()[op, "decode"]
    assert (sums["count"], sums["total_us"]) == (2, single["total_us"] + last["total_us"])
    assert ("gpu_busy_us" in sums) == (backend == "cuda")
    assert f"<td>{sums['total_us']:,}</td>" in outer._repr_html_()
    assert f"<td>wall</td><td>{sums['wall_total_us']:,}</td>" in outer._repr_html_()
    assert f"{op} decode_batch" in repr(outer)


def test_the_tables_lead_with_wall_time_and_sort_by_cost():
    with htscope.profile() as collected:
        htscope.decode(RGB, backend="cpu")
        time.sleep(0.05)
        htscope.transcode(SMALL)
    decoded, transcoded = collected.reports
    assert (transcoded["op"], transcoded["label"]) == ("cpu_htj2k_transcode", str(SMALL))
    inside_us = collected.wall_us - collected.outside_us
    assert collected.outside_us >= 50_000
    assert inside_us >= decoded["wall_total_us"] + transcoded["wall_total_us"]
    block, *kinds, slowest = collected._tables()
    assert ["outside htscope", f"{collected.outside_us:,}"] in [row[:2] for row in block.rows]
    for table in [block, *kinds]:
        wall, *parts = [int(row[1].replace(",", "")) for row in table.rows if row[2]]
        assert table.rows[0][0] == "wall" and wall == sum(parts)
        assert parts == sorted(parts, reverse=True)
    assert len(kinds) == len(slowest.rows) == 2
    assert repr(pickle.loads(pickle.dumps(collected))) == repr(collected)


def test_calls_that_overlap_count_once_and_those_that_wait_say_so():
    decoder, ready = htscope.Decoder(backend="cpu"), threading.Barrier(4)

    def work(_):
        ready.wait()
        for _ in range(5):
            decoder.decode_batch([RGB] * 10)

    with htscope.profile() as collected, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    (sums,) = collected.summaries().values()
    assert sums["wall_total_us"] <= collected.wall_us - collected.outside_us
    assert sums["queue_us"] > 0 and len({it["thread"] for it in collected.reports}) == 4
    with htscope.profile() as alone:
        decoder.decode(SMALL)
    assert alone.reports[0]["queue_us"] == 0


def test_an_image_has_the_callers_label_or_else_its_path():
    series, image = TESTDATA / "series.dcm", noise((8, 8))
    with htscope.profile() as collected:
        seen_early = collected.reports
        htscope.decode(SMALL.read_bytes())
        htscope.decode_batch([GREY, RGB])
        htscope.decode(htscope.Source(series), frame=1)
        list(htscope.decode_iter([GREY]))
        with htscope.label("<b>$own\n"):
            htscope.decode(SMALL), htscope.encode(image), htscope.transcode(SMALL)
            list(htscope.decode_iter([GREY.read_bytes()]))
        with htscope.label("\ud800"):
            htscope.encode(image)
        htscope.encode(image)
    paths = [None, str(RGB), f"{series}#1", str(GREY)]
    assert [it["label"] for it in seen_early] == [*paths, *["<b>$own\n"] * 4, r"\ud800", None]
    with htscope.profile() as collected, htscope.label("<b>$own\n"):
        htscope.decode(SMALL)
    assert r"&lt;b&gt;<span>$</span>own\n" in collected._repr_html_()
    assert r"<b>$own\n" in repr(collected)


LABELS = """
import sys, htscope
htscope.decode_batch(sys.argv[1:], return_exceptions=True)
"""


def test_a_path_can_be_read_back_from_rows_and_failure_lines(tmp_path):
    files = [tmp_path / f'{name} <i>"\x1b\n=%41\udce9.j2c' for name in ("good", "absent", "bad")]
    shutil.copy(SMALL, files[0])
    files[2].write_text("no image")
    stderr = run_script(tmp_path, LABELS, *files, J2K_PROFILE_STAGES="1").stderr
    lines = lines_of(stderr) + lines_of(stderr, "j2k_profile_failure")
    assert [unquote_to_bytes(line["label"]) for line in lines] == list(map(bytes, files))
    assert [line.get("kind") for line in lines] == [None, "Io", "UnknownFormat"]


def test_reading_a_series_is_a_job(tmp_path):
    (tmp_path / "in").mkdir()
    write_series(tmp_path / "in")
    with htscope.profile() as collected:
        htscope.read_series(tmp_path / "in", backend="cpu")
    (job,), (report,) = collected.jobs, collected.reports
    size = sum(file.stat().st_size for file in (tmp_path / "in").iterdir())
    assert (job["path"], job["file_count"], job["bytes_read"]) == ("read_series", 5, size)
    assert job["codec_us"] >= report["wall_total_us"] and job["read_us"] * job["convert_us"] > 0
    assert collected.wall_us - collected.outside_us >= job["wall_total_us"]
    assert "read_series" in repr(collected)
    script = "import sys, htscope; htscope.read_series(sys.argv[1])"
    stderr = run_script(tmp_path, script, tmp_path / "in", J2K_PROFILE_STAGES="summary").stderr
    assert [list(line) for line in lines_of(stderr, "j2k_profile_job")] == [["codec", *job]]


METRICS = """
import multiprocessing, sys, htscope
with htscope.profile() as collected, htscope.label("a label"):
    for _ in range(3):
        htscope.transcode(htscope.encode(htscope.decode(sys.argv[1], backend="cpu"), backend="cpu"))
    htscope.decode_batch([b"no image"], return_exceptions=True)
htscope.flush_profile()
worker = multiprocessing.get_context("fork").Process(target=htscope.decode, args=sys.argv[1:])
worker.start(), worker.join()
print(collected.summaries()["cpu_htj2k", "decode"]["wall_total_us"], worker.pid)
"""


def samples_of(path):
    families = text_string_to_metric_families(path.read_text())
    return [sample for family in families for sample in family.samples]


def test_the_parser_of_prometheus_reads_the_metrics(tmp_path):
    path = tmp_path / "metrics.prom"
    finished = run_script(tmp_path, METRICS, RGB, HTSCOPE_METRICS=path)
    (wall_us, worker), samples = finished.stdout.split(), samples_of(path)
    assert finished.stderr == "" and "a label" not in path.read_text()

    def total(name, **labels):
        own = (it for it in samples if it.name == f"htscope_{name}")
        return sum(it.value for it in own if labels.items() <= it.labels.items())

    assert total("call_seconds_count") == total("call_seconds_bucket", le="+Inf") == 9
    assert total("pixels_total") == 9 * 256 * 256
    assert total("failures_total", kind="UnknownFormat", path="decode_batch") == 1
    for name in ("call_seconds_sum", "stage_seconds_total"):
        assert total(name, path="decode") == pytest.approx(int(wall_us) / 1e6)
    assert {it.labels["pid"] for it in samples_of(tmp_path / f"metrics.prom.{worker}")} == {worker}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_summaries_survive_a_signal(number, monkeypatch):
    monkeypatch.setenv("J2K_PROFILE_STAGES", "summary")
    script = f"""
import os, signal, time, htscope
signal.signal(signal.SIGINT, signal.default_int_handler)
htscope.decode({str(SMALL)!r})
os.kill(os.getpid(), {number.value})
time.sleep(100)
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.returncode == -number
    assert [line["count"] for line in lines_of(finished.stderr, "j2k_profile_summary")] == ["1"]


def test_a_table_keeps_text_as_text():
    table = Table(["file"], [["<b>$a$\n\x1b\udcff"]])
    assert r"&lt;b&gt;<span>$</span>a<span>$</span>\n\x1b\udcff" in table.html()
    assert table.text().splitlines()[1] == r"<b>$a$\n\x1b\udcff"


CALLS = """
import sys, htscope
with htscope.profile() as collected:
    htscope.encode(htscope.decode(sys.argv[1]))
print(collected.reports[0]["total_us"])
htscope.flush_profile()
htscope.decode_batch(sys.argv[1:] * 2)
"""


def test_the_switches(tmp_path):
    assert run_script(tmp_path, CALLS, SMALL).stderr == ""
    trace = tmp_path / "trace.json"
    finished = run_script(tmp_path, CALLS, SMALL, J2K_PROFILE_STAGES="1", J2K_CUDA_TRACE=trace)
    rows = lines_of(finished.stderr)
    assert [row["path"] for row in rows] == ["decode", "encode", "decode_batch"]
    assert rows[0]["total_us"] == finished.stdout.strip()
    assert {"ht_cleanup", "dwt"} <= {
        e["name"] for e in json.loads(trace.read_text())["traceEvents"]
    }
    stderr = run_script(tmp_path, CALLS, SMALL, J2K_PROFILE_STAGES="summary").stderr
    paths = [line["path"] for line in lines_of(stderr, "j2k_profile_summary")]
    assert paths == ["decode", "encode", "decode_batch"]


WORKERS = """
import multiprocessing, sys, time, htscope

def work(file, done):
    for _ in range(3):
        htscope.decode(file)
    if done:
        done.set()
        time.sleep(100)

if __name__ == "__main__":
    file, context = sys.argv[1], multiprocessing.get_context(sys.argv[2])
    htscope.decode(file)
    done = context.Event()
    ending, terminated = (context.Process(target=work, args=(file, it)) for it in (None, done))
    ending.start(), terminated.start()
    ending.join(), done.wait()
    terminated.terminate(), terminated.join()
    assert (ending.exitcode, terminated.exitcode) == (0, -15)
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_worker_prints_its_own_summary_once(tmp_path, method):
    stderr = run_script(tmp_path, WORKERS, SMALL, method, J2K_PROFILE_STAGES="summary").stderr
    assert [line["count"] for line in lines_of(stderr, "j2k_profile_summary")] == ["3", "3", "1"]


@needs_simulator
def test_a_capture_starts_and_stops_once():
    from simulator import counter

    before = [counter("cuProfilerStart"), counter("cuProfilerStop")]
    htscope.profiler_start(), htscope.profiler_start()
    assert [counter("cuProfilerStart"), counter("cuProfilerStop")] == [before[0] + 1, before[1]]
    htscope.profiler_stop(), htscope.profiler_stop()
    assert counter("cuProfilerStop") == before[1] + 1
