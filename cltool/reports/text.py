"""Tables as Markdown, LaTeX and CSV. Whatever came from a user is escaped, so that it stays text."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from itertools import accumulate, pairwise, zip_longest

from cltool.reports.cells import Cells, names_of
from cltool.reports.table import Row, Spread
from cltool.text import as_cell, printable

LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
} | {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}


Line = Mapping[str, str | float | None]
"""Of a CSV file, by column."""


def markdown(table: Cells) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$!:@])", r"\\\1", text)

    titles = [f"{escape(title)} " for title, span in table.groups for _ in range(span)]
    titled = map("".join, zip_longest(titles, map(escape, table.number_headings), fillvalue=""))
    headings = [*table.name_headings, *titled]
    rule = ["---"] * len(table.name_headings) + ["---:"] * len(table.number_headings)
    body = table.rows(escape, lambda number, rank: ("{}", "**{}**", "<ins>{}</ins>")[rank].format(number))
    lines = [f"| {' | '.join(line)} |" for line in [headings, rule, *body]]
    return "\n".join([*lines, *(f"\n{escape(note)}" for note in table.notes), ""])


def latex(table: Cells) -> str:
    """Needs the booktabs package. The notes are comments, to make a caption of."""

    def escape(text: str) -> str:
        return text.translate(str.maketrans(LATEX))

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    count, lines = len(table.name_headings), [r"\toprule"]
    if table.groups:
        titles = (rf"\multicolumn{{{span}}}{{c}}{{{escape(title)}}}" for title, span in table.groups)
        ends = accumulate((span for _, span in table.groups), initial=count)
        rules = (rf"\cmidrule(lr){{{left + 1}-{right}}}" for left, right in pairwise(ends))
        lines += [line([*[""] * count, *titles]), " ".join(rules)]
    lines += [
        line(map(escape, table.headings)),
        r"\midrule",
        *map(line, table.rows(escape, _math)),
        r"\bottomrule",
    ]
    begin = rf"\begin{{tabular}}{{{'l' * count}{'r' * len(table.number_headings)}}}"
    return "\n".join([begin, *lines, r"\end{tabular}", *(f"% {note}" for note in table.notes), ""])


def _math(number: str, rank: int) -> str:
    if number[:1].isalpha() or not number:
        return number
    return ("$%s$", r"$\mathbf{%s}$", r"\underline{$%s$}")[rank] % number.replace("±", r"\pm")


def comma_separated(lines: Sequence[Line]) -> str:
    """For programs."""
    writer = csv.writer(text := StringIO(), lineterminator="\n")
    table: list[Iterable[str | float | None]] = [lines[0].keys(), *(line.values() for line in lines)]
    for cells in table:
        writer.writerow(as_cell(printable(cell)) if isinstance(cell, str) else cell for cell in cells)
    return text.getvalue()


def line_of(row: Row, figures: Sequence[str]) -> Line:
    return {
        **names_of(row),
        "n": row.n,
        **unrounded({name: row.figures[name] for name in figures or row.figures}),
    }


def unrounded(figures: Mapping[str, Spread | None]) -> Line:
    return {
        f"{name}_{part}": getattr(spread, part, None)
        for name, spread in figures.items()
        for part in ("mean", "sd")
    }
