"""The manual's commands and snippets run, its links lead somewhere, and its figures agree."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import htscope
from devtools import archives, slides
from instances import instance
from servers import serving
from support import COMMAND, RGB, ROOT, SIMULATED, TESTDATA, needs_command, needs_cuda, smooth

# These lines build the project, which a test cannot wait for. Each is run by the file beside it.
RUN_ELSEWHERE = {
    "cargo install --path .": ("scripts/devtools/install.py", '"--path", _clone(folder)'),
    "scripts/with-cuda-sim cargo test --workspace": (".ci/run", "cargo test --workspace"),
}
PAGES = ["README.md", "docs/recipes.md", "docs/plugins.md", "docs/deep-samples.md"]


def blocks(page):
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


def sections():
    """The blocks that can be run, in groups that need each other's files."""
    for page in PAGES:
        waiting = []
        for number, (language, text) in enumerate(blocks(page)):
            if language not in ("sh", "python"):
                continue
            waiting.append((language, text))
            # A snippet that starts with its file's name is used by the block after it.
            if not re.match(r"# \w+\.py\n", text):
                uses_cuda = re.search(r"to_device=True|--backend cuda|\"cuda\"", text)
                marks = [needs_cuda] if uses_cuda else []
                yield pytest.param(waiting, id=f"{page}-{number}", marks=marks)
                waiting = []


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with each file that the manual names."""
    folder, picture = tmp_path_factory.mktemp("manual"), smooth((1024, 1024))
    (folder / "testdata").symlink_to(TESTDATA)
    (folder / "scan.jph").write_bytes(htscope.encode(picture[:300, :400], container="jph"))
    (folder / "scene.jph").write_bytes(htscope.encode(picture, container="jph", tile=(256, 256)))
    Image.fromarray(picture[:300, :400]).save(folder / "photo.png")
    Image.fromarray(picture[:300, :400]).save(folder / "old.jp2")
    instance([picture[:64, :64].copy()]).save_as(folder / "scan.dcm", enforce_file_format=True)
    (folder / "tiles").mkdir()
    for number in range(4):
        shutil.copy(RGB, folder / f"tiles/{number}.j2c")
    archives.write_tree(folder / "archive", 6)
    slides.write_svs(folder / "biopsy.svs", slides.pyramid(picture, 3), 256, htscope.encode)
    return folder


def run_block(language, text, folder):
    with serving((folder / "scene.jph").read_bytes()) as server:
        text = text.replace("https://example.org/scene.jph", server.address)
        lines = [line for line in text.splitlines() if line not in RUN_ELSEWHERE]
        program = ["bash", "-euc"] if language == "sh" else [sys.executable, "-c"]
        path = [COMMAND.parent, Path(sys.executable).parent, os.environ["PATH"]]
        env = {**os.environ, "PATH": os.pathsep.join(map(str, path)), "NO_PROXY": "127.0.0.1"}
        finished = subprocess.run(
            [*program, "\n".join(lines)], cwd=folder, env=env, capture_output=True, text=True
        )
    # Whether two profiles differ depends on the machine's noise, and either verdict is a right run.
    assert finished.returncode in ((0, 4) if "--fail-above" in text else (0,)), finished.stderr
    return finished


@needs_command
@pytest.mark.parametrize("section", list(sections()))
def test_the_manual_s_commands_and_snippets_run(section, files, tmp_path):
    folder = shutil.copytree(files, tmp_path / "files", symlinks=True)
    for language, text in section:
        if "import torch" in text and SIMULATED:
            pytest.skip("PyTorch needs a real GPU")
        if named := re.match(r"# (\w+\.py)\n", text):
            (folder / named[1]).write_text(text)
        run_block(language, text, folder)
        for output in re.findall(r"(?:-o|--html|--json|--report) (\S+)", text):
            assert (folder / output).exists()


def test_the_lines_that_build_the_project_are_run_elsewhere():
    for line, (script, words) in RUN_ELSEWHERE.items():
        assert line in (ROOT / "README.md").read_text("utf-8").splitlines()
        assert words in (ROOT / script).read_text("utf-8")


@needs_command
def test_the_readme_shows_what_its_first_command_prints(files):
    (_, commands), (_, shown) = blocks("README.md")[:2]
    pattern = re.sub(r"_us=\d+", r"_us=\\d+", shown).replace("…", ".*")
    # What bounds so short a job depends on the machine.
    pattern = re.sub(r"bound=\w+", r"bound=\\w+", pattern)
    assert re.fullmatch(pattern, run_block("sh", commands, files).stderr)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    pages = [*ROOT.glob("docs/*.md"), ROOT / "README.md", ROOT / "scripts/README.md"]
    links = [
        (page, *link.partition("#")[::2])
        for page in pages
        for link in re.findall(r"]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8"))
    ]
    assert len(links) > 100
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (page, path, anchor)


def test_every_script_is_in_the_index():
    index = (ROOT / "scripts/README.md").read_text("utf-8")
    scripts = {path.name for path in (ROOT / "scripts").iterdir() if os.access(path, os.X_OK)}
    assert scripts - {"devtools"} == set(re.findall(r"^\| `([\w-]+)", index, re.M))


@pytest.mark.parametrize("script", ["check-encoder", "check-tiff-input", "gpu-check"])
def test_a_script_says_which_module_it_lacks(script):
    without_packages = [sys.executable, "-E", "-S", ROOT / "scripts" / script]
    finished = subprocess.run(without_packages, capture_output=True, text=True)
    assert finished.returncode == 1
    assert re.fullmatch(r"error: .* (numpy|imagecodecs); .*pip install \1`\n", finished.stderr)


def ratios(page):
    """The ratios in each line of a table, by the line's label and its rival."""
    found = {}
    for line in (ROOT / page).read_text(encoding="utf-8").splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if own := re.findall(r"([\d.]+)×", " ".join(cells[2:])):
            found[tuple(cells[:2])] = own
    return found


def test_the_readme_shows_the_ratios_of_the_performance_page():
    readme, page = ratios("README.md"), ratios("docs/performance.md")
    assert len(readme) >= 10
    assert readme == {line: page.get(line) for line in readme}
