"""Migration, judged by pydicom with pylibjpeg."""

import copy
import csv
import json
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.data import get_testdata_file
from pydicom.encaps import generate_frames
from pydicom.pixels import pixel_array

import htscope
from devtools.archives import KINDS, instance, save, write_tree
from support import (
    BACKENDS,
    COMMAND,
    IS_WHOLE,
    assert_same,
    command,
    lines_of,
    needs_command,
    needs_whole_sweep,
    noise,
    openjpeg_decode,
    peak_memory,
)

COUNT = 5000 if IS_WHOLE else 52
FOLLOW_THE_CODING = {"PixelData", "PhotometricInterpretation", "PlanarConfiguration"}
CODED = [name for name, kind in KINDS.items() if kind.outcome != "copied"]


def stored(dataset):
    pixels = pixel_array(dataset, raw=True)
    return pixels.astype(pixels.dtype.newbyteorder("="))


def assert_equivalent(new, old, syntaxes=(uid.HTJ2KLossless, uid.HTJ2K)):
    is_lossy = old.file_meta.TransferSyntaxUID == uid.JPEG2000
    assert syntaxes[is_lossy] == new.file_meta.TransferSyntaxUID
    assert_same(stored(new), stored(old))
    assert_same(new.pixel_array, old.pixel_array.astype(new.pixel_array.dtype))
    assert new.keys() == old.keys()
    for element in old:
        if element.keyword not in FOLLOW_THE_CODING:
            assert new[element.tag] == element


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def contents(root):
    return {path.relative_to(root): path.is_dir() or path.read_bytes() for path in root.rglob("*")}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("archive")
    return root, write_tree(root, COUNT)


@needs_command
def test_a_tree_keeps_its_pixels_and_elements(archive, tmp_path):
    (source, kinds), before = archive, contents(archive[0])
    command("migrate", source, tmp_path / "new", "--report", tmp_path / "report.json")
    rows = json.loads((tmp_path / "report.json").read_text())
    assert {row["source"]: row["outcome"] for row in rows} == {
        name: kind.outcome for name, kind in kinds.items()
    }
    assert contents(source) == before and contents(tmp_path / "new").keys() == before.keys()
    for name, kind in kinds.items():
        new, old = tmp_path / "new" / name, source / name
        if kind.outcome == "copied":
            assert new.read_bytes() == old.read_bytes()
        else:
            assert_equivalent(pydicom.dcmread(new), pydicom.dcmread(old))


@needs_command
@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_a_gpu_writes_the_same_tree(tmp_path, backend):
    write_tree(tmp_path / "old", len(KINDS))
    command("migrate", tmp_path / "old", tmp_path / "cpu", "--backend", "cpu")
    on_gpu = ("migrate", tmp_path / "old", tmp_path / "gpu", "--backend", backend)
    rows = lines_of(command(*on_gpu, J2K_PROFILE_STAGES="1").stderr)
    assert contents(tmp_path / "gpu") == contents(tmp_path / "cpu")
    assert all(row["op"].startswith(backend) and int(row["image_count"]) > 1 for row in rows)
    assert len({row["op"] for row in rows}) == 3


@needs_command
@needs_whole_sweep
def test_memory_does_not_grow_with_the_tree(tmp_path):
    write_tree(tmp_path / "old/0", 1000, (128, 128))
    few = peak_memory("migrate", tmp_path / "old", tmp_path / "few")
    for number in range(1, 5):
        shutil.copytree(tmp_path / "old/0", tmp_path / f"old/{number}", copy_function=os.link)
    many = peak_memory("migrate", tmp_path / "old", tmp_path / "many")
    print(f"peak memory: {few} bytes for 1,000 files, {many} for 5,000")
    assert many < 1.15 * few


@needs_command
def test_a_run_that_was_killed_ends_in_the_same_tree(archive, tmp_path):
    (source, kinds), target, kills = archive, tmp_path / "resumed", 0
    command("migrate", source, tmp_path / "whole")
    for awaited in list(kinds)[:: COUNT // (20 if IS_WHOLE else 5)]:
        words = [COMMAND, "migrate", source, target, "--batch", "7", "--backend", "cpu"]
        with subprocess.Popen(words, stderr=subprocess.DEVNULL) as run:
            while run.poll() is None and not (target / awaited).exists():
                time.sleep(0.001)
            time.sleep(kills % 4 / 1000)
            run.kill()
        kills += run.returncode == -signal.SIGKILL
    (target / "patient0/.htscope-abc.part").write_bytes(b"half a file")
    command("migrate", source, target)
    assert kills and contents(target) == contents(tmp_path / "whole")
    assert f"{COUNT} present, 0 failed" in command("migrate", source, target).stderr


@needs_command
def test_damaged_files_fail_alone_and_names_stay_text(tmp_path):
    source, names = tmp_path / "old", ["=1+1", "-2", "@a,b", '"quoted"\nline', "0012", "1-2"]
    for name in names:
        save(instance(KINDS["implicit"], 1), source / name)
    for name in ("explicit", "part1", "deflated"):
        save(instance(KINDS[name], 1), source / name)
        os.truncate(source / name, (source / name).stat().st_size - 900)
    report = tmp_path / "report.csv"
    finished = command("migrate", source, tmp_path / "new", "--report", report, status=1)
    assert "6 encoded, 3 failed" in finished.stderr
    assert names_in(tmp_path / "new") == sorted(names)
    with report.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["source"] for row in rows} == {f"./{name}" for name in names_in(source)}
    assert all((row["outcome"] == "failed") == bool(row["reason"]) for row in rows)
    assert not any(cell[:1] in tuple("=+-@\t\r") for row in rows for cell in row.values())


@needs_command
def test_nothing_but_a_dicomdir_is_missing(tmp_path):
    import openjpeg

    source, target, picture = tmp_path / "old", tmp_path / "new", noise((40, 50), np.uint8)
    directory = instance(KINDS["report"], 1)
    directory.SOPClassUID = uid.MediaStorageDirectoryStorage
    save(directory, source / "DICOMDIR")
    (source / "empty").mkdir()
    (source / "notes.txt").write_text("kept")
    for name in ("a.jp2", "b.jp2", "b.jph"):
        (source / name).write_bytes(openjpeg.encode(picture, codec_format=1))
    assert "DICOMDIR" in command("migrate", source, target).stderr
    assert names_in(target) == ["a.jph", "b.jp2.jph", "b.jph", "empty", "notes.txt"]
    assert_same(openjpeg_decode(target / "a.jph"), picture)
    assert htscope.info(target / "a.jph")["block_coder"] == "ht"
    (tmp_path / "link").symlink_to(source)
    for overlapping in (source, source / "inner", tmp_path, tmp_path / "link/inner"):
        assert "overlap" in command("migrate", source, overlapping, status=2).stderr
    assert not (source / "inner").exists()


@needs_command
@pytest.mark.parametrize("budget", ["1G", "2M"])
@pytest.mark.parametrize("container", ["codestream", "jph"])
def test_a_file_of_several_codestreams_is_copied(container, budget, tmp_path):
    frames = htscope.encode(noise((500, 500), np.uint8), container=container, tile=(64, 64)) * 2
    (source := tmp_path / "old").mkdir()
    (source / "film").write_bytes(frames)
    finished = command("migrate", source, tmp_path / "new", "--max-memory", budget)
    assert "copied as it is" in finished.stderr and "several codestreams" in finished.stderr
    assert (tmp_path / "new/film").read_bytes() == frames


@needs_command
def test_a_file_in_the_target_is_never_replaced(tmp_path):
    save(instance(KINDS["explicit"], 1), tmp_path / "old/a")
    (tmp_path / "new").mkdir()
    (tmp_path / "new/a").write_text("somebody's")
    assert "exists" in command("migrate", tmp_path / "old", tmp_path / "new", status=1).stderr
    assert (tmp_path / "new/a").read_text() == "somebody's"


@needs_command
def test_progressive_files_follow_the_rules_of_their_syntax(tmp_path):
    for name in ("explicit", "part1", "lossy"):
        save(instance(KINDS[name], 1, (40, 2100)), tmp_path / "old" / name)
    finished = command("migrate", tmp_path / "old", tmp_path / "new", "--progressive")
    assert "lossy" in finished.stderr and ".203" in finished.stderr
    for name in ("explicit", "part1", "lossy"):
        new, old = (pydicom.dcmread(tmp_path / tree / name) for tree in ("new", "old"))
        assert_equivalent(new, old, (uid.HTJ2KLosslessRPCL, uid.HTJ2K))
        if name != "lossy":
            frame = next(generate_frames(new.PixelData, number_of_frames=1))
            found = htscope.info(frame)
            assert (found["order"], found["tlm"], found["levels"]) == ("RPCL", True, 6)
            assert frame.count(b"\xff\x90\x00\x0a") == 7


@needs_command
def test_the_command_encodes_dicom_to_dicom(tmp_path):
    save(instance(KINDS["cine"], 1), old := tmp_path / "old.dcm")
    command("encode", old, "-o", tmp_path / "new.dcm")
    assert_equivalent(pydicom.dcmread(tmp_path / "new.dcm"), pydicom.dcmread(old))
    lossy = command("encode", old, "-o", tmp_path / "lossy.dcm", "--bpp", 1, status=[1, 2])
    assert "without loss" in lossy.stderr and not (tmp_path / "lossy.dcm").exists()


@needs_command
def test_dicom_and_other_formats_do_not_mix(tmp_path):
    also_tiff = get_testdata_file("CT_small.dcm")
    assert (
        "a .dcm output" in command("encode", also_tiff, "-o", tmp_path / "a.jph", status=1).stderr
    )
    for other in (b"YUV4MPEG2 W1 H1 Cmono\nFRAME\n\0", b"P5 1 1 255 \0"):
        finished = command("encode", "-", "-o", tmp_path / "a.dcm", stdin=other, status=1)
        assert "only DICOM can become DICOM" in finished.stderr


@pytest.mark.parametrize("name", CODED)
def test_a_dataset_is_encoded_and_left_as_it_was(name, tmp_path):
    made = instance(KINDS[name], 1)
    before = copy.deepcopy(made)
    with htscope.profile() as profile:
        new = htscope.encode_dataset(made)
    assert made == before and made.file_meta == before.file_meta
    assert profile.jobs[0]["path"] == "encode_dataset" and profile.jobs[0]["codec_us"] > 0
    save(made, tmp_path / "old")
    new.save_as(tmp_path / "new", enforce_file_format=True)
    assert_equivalent(pydicom.dcmread(tmp_path / "new"), pydicom.dcmread(tmp_path / "old"))


def test_a_dataset_needs_no_file_meta_but_must_be_codable():
    made = instance(KINDS["explicit"], 1)
    pixels = made.pixel_array
    del made.file_meta
    new = htscope.encode_dataset(made, progressive=True)
    assert new.file_meta.TransferSyntaxUID == uid.HTJ2KLosslessRPCL
    assert_same(new.pixel_array, pixels)
    for name in ("dose", "rle", "report"):
        with pytest.raises(htscope.InputError):
            htscope.encode_dataset(instance(KINDS[name], 1))


@needs_command
def test_bits_above_the_stored_ones_are_not_lost(tmp_path):
    """Old scanners keep an overlay there."""
    made = instance(KINDS["explicit"], 1)
    made.BitsStored, made.HighBit = 12, 11
    save(made, tmp_path / "old/a")
    assert "1 copied" in command("migrate", tmp_path / "old", tmp_path / "new").stderr
    assert contents(tmp_path / "new") == contents(tmp_path / "old")
