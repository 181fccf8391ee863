"""Reading by range: file objects in Python, and addresses in the command."""

import gzip
import io
import json
import os
import pickle
import ssl
import subprocess
import time

import numpy as np
import pytest

import htscope
from servers import serving
from support import (
    assert_same,
    command,
    lines_of,
    needs_command,
    needs_program,
    needs_whole_sweep,
    noise,
    run_alone,
    sample,
)

REGION = 700, 900, 100, 120


@pytest.fixture(scope="module")
def picture():
    return noise((1536, 1536, 3))


@pytest.fixture(scope="module")
def content(picture):
    return htscope.encode(picture, tile=(256, 256), tlm=True, container="jph", backend="cpu")


@pytest.fixture(scope="module")
def other_content(picture, content):
    other = htscope.encode(~picture, tile=(256, 256), tlm=True, container="jph", backend="cpu")
    return other.ljust(len(content), b"\0")[: len(content)]


def cut(picture, region=REGION):
    x, y, width, height = region
    return picture[y : y + height, x : x + width]


class Counting(io.BytesIO):
    """Gives at most 50,000 bytes a call, after raising each of its `faults`."""

    count, faults = 0, ()

    def read(self, size=-1):
        if size and self.faults:
            raise self.faults.pop()
        piece = super().read(min(size, 50_000))
        self.count += len(piece)
        return piece


def test_only_a_part_is_read_from_the_position_on(picture, content):
    file = Counting(b"a header" + content)
    file.seek(8)
    with htscope.profile() as profile:
        first, second = htscope.decode_batch([htscope.Request(file, REGION)] * 2)
    assert_same(first, cut(picture))
    assert_same(second, first)
    assert 0 < profile.reports[0]["read_bytes"] <= file.count < len(content) / 5
    assert file.read() == b""
    file.count = file.seek(8)
    assert htscope.info(file) == htscope.info(content) and file.count < 100_000


def test_a_source_is_whole_unless_it_is_lazy(picture, content):
    with Counting(content) as file:
        whole = htscope.Source(file)
        assert file.count == len(content)
        file.count = file.seek(0)
        lazy = htscope.Source(file, lazy=True)
        assert_same(htscope.decode(lazy, region=REGION), cut(picture))
        assert file.count < len(content) / 10
        assert_same(next(htscope.decode_iter([htscope.Request(lazy, REGION)])), cut(picture))
        copy = pickle.loads(pickle.dumps(lazy))
    for source in (whole, copy):
        assert_same(htscope.decode(source), picture)
    with pytest.raises(ValueError, match="closed file"):
        htscope.decode(lazy)


def test_any_binary_file_object_will_do(picture, content, tmp_path):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    (path := tmp_path / "a").write_bytes(content)
    packed = io.BytesIO(gzip.compress(content, 0))
    for file in (path.open("rb"), path.open("r+b"), gzip.open(packed), Pipe(content)):  # noqa: SIM115
        with file:
            assert_same(htscope.decode(file, region=REGION), cut(picture))
    with pytest.raises(htscope.InputError, match="cannot seek"):
        htscope.Source(Pipe(content), lazy=True)


def test_passing_faults_are_retried_and_others_raised(picture, content):
    file = Counting(content)
    source = htscope.Source(file, lazy=True)
    file.faults = [TimeoutError(), ConnectionResetError()]
    assert_same(htscope.decode(source, region=REGION), cut(picture))
    for kind, tries in ((ConnectionError, 3), (PermissionError, 1), (KeyboardInterrupt, 1)):
        file.faults = [kind("its own words") for _ in range(10)]
        with pytest.raises(kind, match="its own words"):
            htscope.decode(source, region=(1300, 1300, 9, 9), threads=1)
        assert len(file.faults) == 10 - tries


def test_a_changed_file_is_an_error(content, other_content, tmp_path):
    (path := tmp_path / "a").write_bytes(content)
    os.utime(path, (1, 1))
    with path.open("rb") as file:
        sources = [htscope.Source(given, lazy=True) for given in (path, file)]
        path.write_bytes(other_content)
        for source in sources:
            with pytest.raises(OSError, match="changed"):
                htscope.decode(source, region=REGION)
    source = htscope.Source(file := io.BytesIO(content), lazy=True)
    file.truncate(len(content) // 3)
    with pytest.raises(OSError, match="asked for"):
        htscope.decode(source, region=REGION)


def read_in_forked_workers(path):
    import multiprocessing

    sources = [htscope.Source(path, lazy=True), htscope.Source(gzip.open(f"{path}.gz"), lazy=True)]  # noqa: SIM115
    expected = htscope.decode(path, region=REGION, backend="cpu")

    def work():
        assert_same(htscope.decode(sources[0], region=REGION, backend="cpu"), expected)
        with pytest.raises(htscope.InputError, match="in the worker itself"):
            htscope.decode(sources[1], region=REGION, backend="cpu")

    (worker := multiprocessing.get_context("fork").Process(target=work)).start()
    worker.join()
    assert worker.exitcode == 0


def test_a_forked_worker_reads_unless_it_would_share_a_position(content, tmp_path):
    (tmp_path / "a").write_bytes(content)
    (tmp_path / "a.gz").write_bytes(gzip.compress(content, 0))
    run_alone(tmp_path, read_in_forked_workers, str(tmp_path / "a"))


def test_fsspec_reads_ranges_and_copes_with_servers(picture, content, other_content):
    fsspec = pytest.importorskip("fsspec")
    pytest.importorskip("aiohttp")
    with serving(content) as server, fsspec.open(server.address) as file:
        source = htscope.Source(file, lazy=True)
        assert_same(htscope.decode(source, region=REGION), cut(picture))
        assert len(server.requests) <= 6 and server.bytes_sent < len(content) / 5
        server.serve(other_content)
        with pytest.raises(OSError, match="changed"):
            htscope.decode(source, region=(1300, 1300, 9, 9))
    with serving(content, lambda _: "whole") as server, fsspec.open(server.address) as file:
        assert_same(htscope.decode(file, region=REGION), cut(picture))


def fetch(server, folder, region=REGION, **keywords):
    words = "decode", server.address, "--region", ",".join(map(str, region)), "--backend", "cpu"
    return command(*words, "-o", folder / "a.npy", **keywords)


@needs_command
@needs_whole_sweep
@pytest.mark.parametrize("tile", [128, 256, 512])
def test_a_region_of_100_mb_takes_six_requests_and_three_percent(tile, tmp_path):
    """Without PLT markers a tile is read whole, and four of 512x512 are 3.2% of this file."""
    picture = np.tile(noise((1440, 1440, 3)), (4, 4, 1))
    content = htscope.encode(picture, tile=(tile, tile), tlm=True, container="jph", backend="cpu")
    assert len(content) >= 100e6
    for region in ((3000, 2500, 512, 512), (2048, 4000, 512, 512), (5248, 5248, 512, 512)):
        with serving(content) as server:
            finished = fetch(server, tmp_path, region, J2K_PROFILE_STAGES="1")
        assert_same(np.load(tmp_path / "a.npy"), cut(picture, region))
        share = server.bytes_sent / len(content)
        print(f"{len(server.requests)} requests, {share:.2%} of it")
        across, down = ((start + 511) // tile - start // tile + 1 for start in region[:2])
        of_tiles = across * down * tile**2 * 3 / picture.size
        assert len(server.requests) <= 6 and share <= min(
            of_tiles + 0.002, max(0.03, of_tiles * 1.04)
        )
        assert int(lines_of(finished.stderr)[0]["read_us"]) > 0
        assert lines_of(finished.stderr, "j2k_profile_job")[0]["bytes_read"] == str(
            server.bytes_sent
        )


PASSING = {
    "none": lambda _: None,
    "cut": lambda number: "cut" if number in (0, 2, 3) else None,
    "busy": lambda number: 503 if number in (0, 2, 3) else None,
    "redirect": lambda _: "redirect",
    "no ranges": lambda _: "whole",
    "short ranges": lambda _: "less",
}


@needs_command
@pytest.mark.parametrize("fault", PASSING)
def test_a_server_with_passing_faults_gives_the_right_pixels(fault, picture, content, tmp_path):
    with serving(content, PASSING[fault]) as server:
        fetch(server, tmp_path)
    assert_same(np.load(tmp_path / "a.npy"), cut(picture))
    assert fault != "none" or (len(server.requests) <= 3 and server.bytes_sent < len(content) / 8)


@needs_command
@pytest.mark.parametrize(
    ("fault", "words"),
    [(404, "404"), ("shifted", "other bytes"), ("whole", "other bytes"), (bytes, "has changed")]
    + sample([(503, "in 5 tries"), ("cut", "cut short")], 1),
)
def test_a_lasting_fault_is_an_error(fault, words, content, other_content, tmp_path):
    fault = other_content if fault is bytes else fault
    with serving(content, lambda number: fault if number else None) as server:
        server.address += "?key=secret"
        message = fetch(server, tmp_path, status=1).stderr
    assert words in message and "scene.jph" in message and "secret" not in message
    assert not any(tmp_path.iterdir()) and len(server.requests) < 20


@needs_command
@needs_program("openssl")
def test_https_needs_a_trusted_certificate(picture, content, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    words = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -days 1"
    extensions = " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    files = "-out", certificate, "-keyout", key
    subprocess.run([*(words + extensions).split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(content, tls=tls) as server:
        assert "certificate" in fetch(server, tmp_path, status=1).stderr and not server.requests
        fetch(server, tmp_path, SSL_CERT_FILE=str(certificate))
    assert_same(np.load(tmp_path / "a.npy"), cut(picture))


@needs_command
def test_a_file_whose_change_would_not_show_is_read_at_once(picture, content, tmp_path):
    with serving(content, has_tags=False) as server:
        assert "all of the file is downloaded" in fetch(server, tmp_path).stderr
    assert server.requests[1:] == [None]
    assert_same(np.load(tmp_path / "a.npy"), cut(picture))


@needs_command
def test_a_layout_that_is_slow_by_range_is_named(picture, content, tmp_path):
    plain = htscope.encode(picture, tile=(256, 256), container="jph", backend="cpu")
    region, saved = "1400,1400,100,100", tmp_path / "saved.json"
    for file, is_slow in ((plain, True), (content, False)):
        with serving(file, lambda _: time.sleep(0.01)) as server:
            words = server.address + "?secret", "--region", region, "--backend", "cpu"
            command("profile", *words, "--runs", 3, "--json", saved)
            assert "secret" not in saved.read_text()
            studied = json.loads(saved.read_text())["suspects"]
            log = command("decode", *words, J2K_PROFILE_STAGES="1").stderr
        (tmp_path / "log").write_text(log)
        command("report", tmp_path / "log", "--json", saved)
        for suspects in (studied, json.loads(saved.read_text())["suspects"]):
            assert ("read_layout" in [each["cause"] for each in suspects]) == is_slow
