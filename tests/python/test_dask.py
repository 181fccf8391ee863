import os
import signal
import time

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker

import htscope.dask
from htscope.dask._placement import Place, Survey, assign
from instances import write_series
from support import RGB, TESTDATA, assert_same, needs_simulator, noise, openjpeg_decode

# With no dashboard the scheduler still serves HTTP, by default on a fixed port.
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": 50,
}


@pytest.fixture(scope="module")
def _cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(_cluster):
    with Client(_cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def write_arrays(folder, count):
    images = {folder / f"{seed:02}.npy": noise((40, 50, 3), seed=seed) for seed in range(count)}
    for path, image in images.items():
        np.save(path, image)
    return images


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".htscope-settings.json")


@pytest.mark.parametrize("reduce", [0, 1, 2])
@pytest.mark.parametrize("name", ["tiles33-offset.j2c", "grey12-signed.j2c"])
def test_a_lazy_image_has_the_pixels_of_the_whole(name, reduce):
    path = TESTDATA / name
    lazy = htscope.dask.read_image(path, chunks=(5, 7), reduce=reduce)
    expected = htscope.decode(path, reduce=reduce)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_same(lazy.compute(scheduler="threads"), expected)


def test_only_the_wanted_chunks_are_decoded():
    lazy = htscope.dask.read_image(RGB, chunks=64)
    with htscope.profile() as collected:
        assert_same(
            lazy[70:80, 60:70].compute(scheduler="sync"), openjpeg_decode(RGB)[70:80, 60:70]
        )
    assert len(collected.reports) == 2
    with pytest.raises(htscope.InputError, match="components"):
        htscope.dask.read_image(TESTDATA / "yuv420.j2c")


def test_lazy_arrays_on_a_cluster(client, tmp_path):
    volume = write_series(tmp_path)
    lazy = htscope.dask.read_series(tmp_path, chunks=2)
    assert lazy.chunks[0] == (2, 2, 1)
    assert_same(lazy.compute(), volume)
    path = tmp_path / "image.j2c"
    for image in (noise((90, 70)), noise((90, 70), seed=1)):
        path.write_bytes(htscope.encode(image))
        assert_same(htscope.dask.read_image(path, chunks=50).compute(), image)


def test_a_worker_is_killed_half_way_and_a_file_is_damaged(client, tmp_path):
    images, out, died = write_arrays(tmp_path, 24), tmp_path / "out", tmp_path / "died"
    damaged = tmp_path / "05.npy"
    damaged.write_bytes(damaged.read_bytes()[:500])
    del images[damaged]

    def die_while_writing(descriptor):
        os.ftruncate(descriptor, 100)
        died.write_text(str(len(list(out.glob("*.jph")))))
        os.kill(os.getpid(), signal.SIGKILL)

    def read(path):
        if path.name == "14.npy" and not died.exists():
            os.fsync = die_while_writing
        return np.load(path)

    inputs = sorted([*images, damaged])
    with pytest.warns(UserWarning, match="1 of 24 files failed.*05.npy"):
        run = htscope.dask.encode_files(client, inputs, out, read=read, batch=3)
    assert 0 < int(died.read_text()) < 23
    assert (list(run.failed), run.written.keys(), run.skipped) == ([damaged], images.keys(), {})
    assert visible(out) == [f"{path.stem}.jph" for path in images]
    for path, image in images.items():
        assert_same(openjpeg_decode(run.written[path]), image)


def test_a_file_that_kills_its_workers_fails_alone(tmp_path):
    images = write_arrays(tmp_path, 3)

    def read(path):
        return os.kill(os.getpid(), signal.SIGKILL) if path.name == "01.npy" else np.load(path)

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        Client(n_workers=1, **LOOPBACK) as client,
        pytest.warns(UserWarning, match="01.npy: each worker that took it died"),
    ):
        run = htscope.dask.encode_files(client, images, tmp_path / "out", read=read, backend="cpu")
    assert visible(tmp_path / "out") == ["00.jph", "02.jph"] and len(run.written) == 2


def test_a_repeated_run_does_only_what_is_missing(client, tmp_path):
    images, out = write_arrays(tmp_path, 6), tmp_path / "out"
    coded = list(htscope.dask.encode_files(client, images, tmp_path / "coded").written.values())
    first = htscope.dask.decode_files(client, coded, out, batch=2)
    (out / "03.npy").unlink()
    before = {path: path.stat().st_mtime_ns for path in out.glob("*.npy")}
    second = htscope.dask.decode_files(client, coded, out, threads=1)
    assert (list(second.written.values()), len(second.skipped)) == ([out / "03.npy"], 5)
    assert before == {path: path.stat().st_mtime_ns for path in before}
    counts = [sum(it["image_count"] for it in run.summaries().values()) for run in (first, second)]
    assert counts == [6, 1]
    for path, image in images.items():
        assert_same(np.load(out / path.name), image)

    with pytest.raises(htscope.InputError, match="outputs of other settings"):
        htscope.dask.decode_files(client, coded, out, reduce=1)
    with pytest.raises(htscope.InputError, match="00.npy exists, and no earlier run"):
        htscope.dask.decode_files(client, coded, tmp_path)


def test_a_run_of_the_first_release_is_resumed(client, tmp_path):
    settings = '{"layout": "interleaved", "operation": "decode", "reduce": 0}'
    (tmp_path / ".htscope-settings.json").write_text(settings)
    np.save(tmp_path / f"{RGB.stem}.npy", openjpeg_decode(RGB))
    assert list(htscope.dask.decode_files(client, [RGB], tmp_path).skipped) == [RGB]


def test_subsampled_components_go_into_an_archive(client, tmp_path):
    path = TESTDATA / "yuv420.j2c"
    htscope.dask.decode_files(client, [path], tmp_path, layout="components")
    expected = htscope.decode(path, layout="components")
    with np.load(tmp_path / "yuv420.npz") as archive:
        for actual, plane in zip(archive.values(), expected, strict=True):
            assert_same(actual, plane)


def test_transcoding_files(client, tmp_path):
    inputs = [TESTDATA / "part1-rgb8.j2c", tmp_path / "cut.jp2", tmp_path / "absent"]
    inputs[1].write_bytes(inputs[0].read_bytes()[:300])
    with pytest.warns(UserWarning) as caught:
        run = htscope.dask.transcode_files(client, inputs, tmp_path / "out")
    assert "layers were merged" in str(caught[0].message)
    assert run.failed[inputs[1]].startswith("the file is cut short") and inputs[2] in run.failed
    assert htscope.info(run.written[inputs[0]])["block_coder"] == "ht"
    assert_same(openjpeg_decode(run.written[inputs[0]]), openjpeg_decode(inputs[0]))


def test_runs_that_are_refused(client, tmp_path):
    source = tmp_path / "a.j2c"
    source.write_bytes(RGB.read_bytes())
    with pytest.raises(htscope.InputError, match="is an input"):
        htscope.dask.transcode_files(client, [source], tmp_path)
    with pytest.raises(htscope.InputError, match="both be written"):
        htscope.dask.decode_files(client, [source, tmp_path / "a.jph"], tmp_path / "out")
    with pytest.raises(TypeError, match="allow_partial"):
        htscope.dask.decode_files(client, [source], tmp_path / "out", allow_partial=True)
    with pytest.raises(htscope.InputError, match="quality 0"):
        htscope.dask.encode_files(client, [source], tmp_path / "out", quality=0)
    assert visible(tmp_path) == ["a.j2c"]


def test_the_profile_shows_the_slowest_worker_and_file(client, tmp_path):
    images = write_arrays(tmp_path, 8)
    slow = (tmp_path / "03.npy").rename(tmp_path / "<b>slow.npy")

    def read(path):
        if path == slow:
            (tmp_path / "who").write_text(str(get_worker().name))
            time.sleep(2)
        return np.load(path)

    inputs = [path for path in [*images, slow] if path.exists()]
    run = htscope.dask.encode_files(client, inputs, tmp_path / "out", read=read, batch=1)
    slowest, workers = run.slowest_files()[0], run.slowest_workers()
    assert (slowest.files, slowest.worker) == ((slow,), (tmp_path / "who").read_text())
    assert workers[0].name == slowest.worker and sum(each.files for each in workers) == 8
    (merged,) = run.summaries().values()
    assert merged["count"] == 8 and merged["input_bytes"] == 8 * 40 * 50 * 3
    parts = [sums["total_us"] for each in workers for sums in each.summaries.values()]
    assert merged["total_us"] == sum(parts)
    assert "&lt;b&gt;slow.npy" in run._repr_html_() and "<b>" not in run._repr_html_()


@needs_simulator
def test_one_worker_takes_the_gpu(client, tmp_path):
    inputs = [tmp_path / f"{number}.j2c" for number in range(8)]
    for path in inputs:
        path.write_bytes(htscope.encode(np.full((1024, 1024), 3, np.uint8), backend="cpu"))
    run = htscope.dask.decode_files(client, inputs, tmp_path / "out", batch=2)
    ops = sorted({op for op, _ in each.summaries}.pop() for each in run.slowest_workers())
    assert ops == ["cpu_htj2k", "cuda_htj2k"]
    assert all((np.load(output) == 3).all() for output in run.written.values())


def test_gpus_and_processors_are_shared_out():
    plain = [Survey(name, "one", 12, 2, ["GPU-a", "GPU-b"]) for name in "abc"]
    own_gpu = [
        Survey("d", "two", 8, 1, ["GPU-c", "GPU-d"]),
        Survey("e", "two", 8, 1, ["GPU-d", "GPU-c"]),
    ]
    without = [Survey("f", "three", 1, 4, [])]
    places = assign([*plain, *own_gpu, *without], shares_gpus=False)
    assert [places[name] for name in "abcdef"] == [
        Place(*each) for each in [(0, 2), (1, 2), (None, 2), (0, 4), (0, 4), (None, 1)]
    ]
    assert assign(plain, shares_gpus=True)["c"].device == 0


def test_gpus_are_told_apart_although_each_worker_calls_its_own_0():
    seen = {"a": ["GPU-a", "GPU-b"], "b": ["GPU-a"], "c": ["GPU-c"], "d": ["GPU-c"]}
    places = assign([Survey(name, "one", 8, 1, gpus) for name, gpus in seen.items()], False)
    assert [places[name].device for name in "abcd"] == [1, 0, 0, None]


def test_a_tree_is_migrated_and_resumed(client, tmp_path):
    import pydicom

    from devtools.archives import write_tree

    source, target = tmp_path / "old", tmp_path / "new"
    kinds = write_tree(source, 26)
    (source / "cut.dcm").write_bytes((source / "patient0/study0/IM0").read_bytes()[:-99])
    with pytest.warns(UserWarning) as warned:
        run = htscope.dask.migrate(client, source, target, batch=5, backend="cpu")
        again = htscope.dask.migrate(client, source, target, backend="cpu")
    assert "1 of 27 files failed" in str(warned[-1].message)
    assert list(run.failed) == [source / "cut.dcm"] and not again.written
    assert run.written == again.skipped == {source / name: target / name for name in kinds}
    for name, kind in kinds.items():
        assert run.outcomes[source / name][0] == kind.outcome
        if kind.outcome != "copied":
            new, old = (pydicom.dcmread(tree / name).pixel_array for tree in (target, source))
            assert np.array_equal(new, old)
    with pytest.raises(htscope.InputError, match="overlap"):
        htscope.dask.migrate(client, source, source / "inner")
