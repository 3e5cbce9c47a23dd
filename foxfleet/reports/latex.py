"""A report's LaTeX tables."""

import re
import unicodedata
from collections.abc import Sequence

from foxfleet.reports.comparison import Comparison, ScoreRow
from foxfleet.reports.results import RETURN, WIN_RATE
from foxfleet.reports.tables import HEADINGS, format_leading_cells, format_score

_GREEK_NAMES = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_GREEK_NAMES |= {letter.upper(): _GREEK_NAMES[letter].title() for letter in "γδθλξπσφψω"}
_EXPONENT = re.compile(r"e-0?(\d+)")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    # pdflatex has no Greek letters in text, and names such as `β=0.1` are common.
    | {letter: f"$\\{name}$" for letter, name in _GREEK_NAMES.items()}
)


def format_latex_table(rows: Sequence[ScoreRow]) -> str:
    """Return a table with a line for each of `rows`."""
    lines = [_format_line([_escape_text(heading) for heading in HEADINGS])]
    for index, row in enumerate(rows):
        cells = [_escape_text(cell) for cell in format_leading_cells(row)]
        if index and rows[index - 1].task == row.task:
            cells[0] = ""
        else:
            lines.append(r"\midrule")
        lines.append(_format_line(cells + [_format_score_cell(row, metric) for metric in (WIN_RATE, RETURN)]))
    return _format_tabular("llrrrrr", lines)


def format_latex_matrix(comparison: Comparison, metric: str) -> str:
    """Return a table of `metric` with a line per task and a column per method. Each line's highest score is bold."""
    rows = {(row.task, row.name): row for row in comparison.rows if metric in row.scores}
    names = [name for name in comparison.names if any(name == row.name for row in rows.values())]
    lines = [_format_line(["Task", *(_escape_text(comparison.labels[name]) for name in names)])]
    for index, task in enumerate(dict.fromkeys(task for task, _ in rows)):
        if index == 0 or task not in comparison.tasks:
            lines.append(r"\midrule")
        task_rows = [rows.get((task, name)) for name in names]
        # Scores that print equally are tied.
        scores = [float(format_score(row, metric)[0]) if row else None for row in task_rows]
        present_scores = [score for score in scores if score is not None]
        best_score = max(present_scores) if len(present_scores) > 1 else None
        cells = [
            _format_score_cell(row, metric, bold=score == best_score) if row else "--"
            for row, score in zip(task_rows, scores, strict=True)
        ]
        lines.append(_format_line([_escape_text(comparison.labels[task]), *cells]))
    return _format_tabular("l" + "c" * len(names), lines)


def _escape_text(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)  # An empty line would end the paragraph inside a cell.


def _format_score_cell(row: ScoreRow, metric: str, *, bold: bool = False) -> str:
    value, interval = (_EXPONENT.sub(r"\\times10^{-\1}", text) for text in format_score(row, metric))
    if not value:
        return "--"
    return (rf"$\mathbf{{{value}}}$" if bold else f"${value}$") + (
        rf" {{\scriptsize ${interval}$}}" if interval else ""
    )


def _format_line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_tabular(columns: str, lines: Sequence[str]) -> str:
    comment = r"% Requires \usepackage{booktabs}. Interquartile means, with 95% bootstrap intervals."
    return "\n".join(
        [comment, rf"\begin{{tabular}}{{{columns}}}", r"\toprule", *lines, r"\bottomrule", r"\end{tabular}", ""]
    )
