"""Running text as HTML: what stands in backticks is code, and a term is explained once."""

import re
from collections.abc import Callable, Mapping

from markupsafe import Markup, escape

_CODE = re.compile(r"`([^`\n]+)`")


def with_code(text: str, outside_code: Callable[[str], Markup] = escape) -> Markup:
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if at % 2 else outside_code(piece)
        for at, piece in enumerate(_CODE.split(text))
    )


class Prose:
    """Marks up the texts of one page, which it must be given from top to bottom."""

    def __init__(self, meanings: Mapping[str, str]) -> None:
        self._unexplained = {term.lower(): meaning for term, meaning in meanings.items()}
        # Only whole words between spaces count, so that a kernel's name stays in one piece.
        words = "|".join(map(re.escape, sorted(meanings, key=len, reverse=True)))
        self._term = re.compile(rf"(?<![^\s(])(({words})s?)(?=[.,:;)]*(?:\s|$))", re.IGNORECASE)

    def marked_up(self, text: str, is_folded: bool = False) -> Markup:
        """Return the text as HTML. Folded text explains no term, since it may never be opened."""
        return with_code(text, escape if is_folded else self._explained)

    def _explained(self, text: str) -> Markup:
        html, done = Markup(), 0
        for found in self._term.finditer(text):
            if meaning := self._unexplained.pop(found[2].lower(), None):
                term = Markup('<dfn tabindex="0" data-meaning="{}">{}</dfn>')
                html += escape(text[done : found.start()]) + term.format(meaning, found[1])
                done = found.end()
        return html + escape(text[done:])
