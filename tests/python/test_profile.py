import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import htscope
from htscope._table import Table
from support import BACKENDS, GREY, SMALL, lines_of, needs_simulator, noise, run_script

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
    assert f"{op} decode_batch" in repr(outer)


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
