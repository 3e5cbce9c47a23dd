"""Colors and matplotlib settings for figures and videos."""

from typing import Any

# The Okabe-Ito palette, distinguishable with common color vision deficiencies, extended from Tol's.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255", "#999933", "#555555")


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


PAPER_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Many venues reject matplotlib's default, Type 3.
    "svg.hashsalt": "foxfleet",
    "text.parse_math": False,  # User-supplied labels may contain dollar signs.
    "text.usetex": False,
}
