"""The manual's figures agree with each other."""

import re

from support import ROOT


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
