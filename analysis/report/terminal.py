"""The report as a terminal shows it: the answer in a few lines, and the rest on request."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from rankscope._analysis.report import opening
from rankscope._analysis.report.formats import as_rows
from rankscope._analysis.report.page import Card
from rankscope._analysis.report.results import Results
from rankscope._analysis.report.sections import advice, measurement, trials
from rankscope._base.wording import counted, printable

_WIDTH = 100
_MOST_FINDINGS, _MOST_ABOUT_TIME = 4, 2


def failures(results: Results, folders: Mapping[str, Path]) -> list[str]:
    texts = measurement.failures(results, folders)
    return [line for text in texts for line in (*_wrapped([text]), "")]


def answer(results: Results, answers: Mapping[str, list[str]]) -> list[str]:
    """Return the first screen's sentences, with the evidence for the first finding."""
    about_time, _, about_size = answers.values()
    has_completed = any(run.info.state == "completed" for run in results.campaign.runs)
    paragraphs = [
        _wrapped(about_time[:_MOST_ABOUT_TIME] if has_completed or results.main_run else []),
        list(_to_change(results)),
        _wrapped(about_size, "Size: ") + _wrapped(islice(measurement.doubts(results), 1), "Mind: "),
    ]
    return _apart(paragraphs)[1:]


def _to_change(results: Results) -> Iterator[str]:
    cards = advice.cards(results)
    yield from _wrapped(opening.before_the_findings(results))
    if trials.kept(results):
        yield from _code(opening.lines(results).get(opening.WHAT_TO_CHANGE, ""))
        return
    if not cards:
        yield from _wrapped(advice.without_findings(results))
        return
    yield "What to change:"
    yield from _in_full(1, cards[0])
    for number, card in enumerate(cards[1:_MOST_FINDINGS], start=2):
        yield _headline(number, card)
    if (more := len(results.tables["findings"]) - _MOST_FINDINGS) > 0:
        yield f"   And {counted(more, 'smaller finding')}."


def not_checked(results: Results) -> str:
    causes = advice.unchecked_causes(results)
    return f"{counted(len(causes), 'cause')} could not be checked." if causes else ""


def details(results: Results, summary: Sequence[str]) -> list[str]:
    """Return every conclusion and finding, and what could not be checked."""
    told = set(map(printable, measurement.failures(results)))
    conclusions = [text for text in (*summary, *advice.verdicts(results)) if text not in told]
    cards = list(enumerate(advice.cards(results), start=1))
    paragraphs = [
        [line for text in conclusions for line in _wrapped([text], "- ")],
        *(list(_in_full(*card)) for card in cards[0 if trials.kept(results) else 1 :]),
        [
            line
            for gap in as_rows(advice.gaps(results))
            for line in _wrapped(
                [f"({gap['causes']}):", gap["reason"], gap["remedy"]], "Not checked ", 2
            )
        ],
    ]
    return _apart(paragraphs)


def _apart(paragraphs: list[list[str]]) -> list[str]:
    """Put an empty line before each paragraph."""
    return [line for lines in paragraphs if lines for line in ("", *lines)]


def _headline(number: int, card: Card) -> str:
    return printable(f"{number}. {card.title}: {card.gain} [{card.tags}]")


def _in_full(number: int, card: Card) -> Iterator[str]:
    yield _headline(number, card)
    yield from _wrapped([f"Where: {card.where}"] if card.where else [], "   ")
    yield from _wrapped([card.evidence, card.advice], "   ")
    yield from _code(card.change)


def _code(text: str) -> list[str]:
    return [f"     {printable(line)}" for line in text.splitlines()]


def _wrapped(sentences: Iterable[str], label: str = "", indent: int | None = None) -> list[str]:
    """Break no line between backticks, so that a command can be copied."""
    text = re.sub(
        "`[^`]*`", lambda code: code[0].replace(" ", "\0"), printable(" ".join(sentences))
    )
    lines = textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=label,
        subsequent_indent=" " * (indent or len(label)),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]
