"""Each part of a step has one colour, which means nothing else in any chart."""

PARTS = {
    "compute": "#0072b2",
    "wait": "#d55e00",
    "transfer": "#e69f00",
    "copy": "#cc79a7",
    "input": "#009e73",
    "host": "#9aa0a6",
}
"""From the palette of Okabe and Ito, which stays distinct for colour-blind readers."""

INDIGO, CYAN, OLIVE, WINE, SAND, BLACK = SERIES = (
    "#332288", "#88ccee", "#999933", "#882255", "#ddcc77", "#202124",
)  # fmt: skip
"""Colours for all other series. All but black are from Paul Tol's muted palette."""
PURPLE = "#aa4499"
"""One more of those."""

GUIDE = "#5f6368"
"""The colour of lines to compare with, such as an ideal or a limit."""
PALE = "#dadce0"
"""The colour of what is of no interest, or not known."""

STATES = {"running": CYAN, "waiting for a core": WINE, "blocked": PALE}
"""Of a thread."""
