"""A table, for a terminal and for a notebook."""

import html
from typing import NamedTuple


class Table(NamedTuple):
    """A table of text, whose first column names the rows."""

    head: list[str]
    rows: list[list[str]]
    note: str = ""
    """A line below the rows."""

    def text(self) -> str:
        lines = [[_printable(cell) for cell in row] for row in [self.head, *self.rows]]
        first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
        aligned = (
            "  ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip()
            for name, *cells in lines
        )
        return "\n".join([*aligned, *filter(None, [_printable(self.note)])])

    def html(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{_markup(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(row("td", cells) for cells in self.rows)
        note = f"<p>{_markup(self.note)}</p>" if self.note else ""
        return f"<table><thead>{row('th', self.head)}</thead><tbody>{body}</tbody></table>{note}"


def _markup(text: str) -> str:
    # Notebooks would typeset what stands between two dollar signs.
    return html.escape(_printable(text)).replace("$", "<span>$</span>")


def _printable(text: str) -> str:
    """Escape the line breaks, terminal codes and invalid bytes that a file's name can hold."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
