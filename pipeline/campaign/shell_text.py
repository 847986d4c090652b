"""The simple commands in a shell script, with its variables filled in. Nothing is executed.

A value that only running the script would give is left as a word that holds `$`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

THIS_NODE = re.compile(r"localhost|127\.0\.0\.1")

_UNKNOWN = "$?"
_GAP = "\0"
"""Marks where an expansion splits into words."""
_LONGEST_VALUE = 1 << 16
_BETWEEN_WORDS = re.compile(
    r"[ \t\r]+|\\\n|#.*|<<-?[ \t]*['\"\\]?(?P<here>\w+)['\"]?|(?P<redirect>&>>?|\d*[<>]+[&|]?)"
    r"|(?P<end>&&|\|\||[;&|\n()])"
)
_WORD_END = " \t\r\n;&|()<>"
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!])")
_IN_BRACES = re.compile(r"(\w+|[@*])(?:\[[@*]\])?(?::?([-=?])(.*))?", re.DOTALL)
_DECLARES = ("export", "declare", "local", "readonly", "typeset")
_KEYWORDS = ("!", "{", "}", "do", "done", "elif", "else", "exec", "then", "until", "while")
_OPENS, _CLOSES = ("if", "case"), ("fi", "esac")


@dataclass
class Shell:
    variables: dict[str, str]
    """With the arguments under `1`, `2` and so on. It follows the assignments as they are read."""
    _branches: int = 0
    _substituted: list[str] = field(default_factory=list)

    def with_arguments(self, arguments: list[str]) -> "Shell":
        named = {name: value for name, value in self.variables.items() if not name.isdecimal()}
        numbered = {str(number): word for number, word in enumerate(arguments, 1)}
        return Shell(named | numbered | dict.fromkeys("@*", _GAP.join(arguments)))

    def commands(self, text: str) -> Iterator[list[str]]:
        """Yield the commands of every branch, function and `$(...)`, in the order of the text."""
        at, text = 0, f"{text}\n"
        words: list[str] = []
        documents: list[str] = []
        is_target = is_conditional = False
        while at < len(text):
            if not (found := _BETWEEN_WORDS.match(text, at)):
                word, at = self._word(text, at, _WORD_END)
                words += [] if is_target else [word]
                is_target = False
                continue
            at, is_target = found.end(), is_target or bool(found["redirect"])
            documents += [found["here"]] if found["here"] else []
            if found["end"]:
                while self._substituted:
                    yield from Shell(dict(self.variables)).commands(self._substituted.pop(0))
                if command := self._command(words, is_conditional):
                    yield command
                words, is_conditional = [], found["end"] in ("&&", "||")
            while found["end"] == "\n" and documents:
                last = re.compile(rf"^\s*{documents.pop(0)}$|\Z", re.MULTILINE).search(text, at)
                at = last.end() if last else at

    def _command(self, words: list[str], is_conditional: bool) -> list[str]:
        while words and words[0] in (*_KEYWORDS, *_DECLARES, *_OPENS, *_CLOSES):
            self._branches += (words[0] in _OPENS) - (words[0] in _CLOSES)
            words = words[1:]
        while words and (found := _ASSIGNMENT.fullmatch(words[0])):
            name, adds, value = found.groups()
            value = (self.variables.get(name, "") + value) if adds else value
            is_judged = value.isdecimal() or THIS_NODE.match(value)
            is_open = (is_conditional or self._branches > 0) and is_judged
            self.variables[name] = _UNKNOWN if is_open else value[:_LONGEST_VALUE]
            words = words[1:]
        if words[:1] in (["for"], ["read"]):
            self.variables |= dict.fromkeys(filter(str.isidentifier, words[1:2]), _UNKNOWN)
            return []
        return [piece for word in words for piece in word.split(_GAP) if piece]

    def _word(self, text: str, at: int, ends: str) -> tuple[str, int]:
        """Read a word from `at` to the first character of `ends` that is not quoted."""
        word, in_quotes = "", ends == '"'
        is_assignment = bool(re.compile(r"\w+\+?=").match(text, at))
        while at < len(text):
            char = text[at]
            if char == "(" and is_assignment and word.endswith("=") and not in_quotes:
                end = _closing(text, at)
                items = Shell(self.variables).commands(f": {text[at + 1 : end]}")
                piece = "".join(_GAP + item for line in items for item in line if item != ":")
            elif char in ends:
                break
            elif char == "\\":
                end, piece = at + 1, text[at + 1 : at + 2].replace("\n", "")
            elif char == "'" and not in_quotes:
                end = text.find("'", at + 1) % (len(text) + 1)
                piece = text[at + 1 : end]
            elif char == '"':
                piece, end = self._word(text, at + 1, '"')
            elif char in "$`":
                piece, end = self._expansion(text, at)
                piece = piece if in_quotes or is_assignment else _GAP.join(re.split(r"\s+", piece))
            else:
                end, piece = at, char
            word, at = word + piece, end + 1
        return word, at

    def _expansion(self, text: str, at: int) -> tuple[str, int]:
        """Return the value of the expansion at `at`, and the position of its last character."""
        if found := _VARIABLE.match(text, at):
            return self.variables.get(found[1], _UNKNOWN), found.end() - 1
        if text[at] == "`":
            end = text.find("`", at + 1) % (len(text) + 1)
            return self._output(text[at + 1 : end]), end
        if text[at + 1 : at + 2] not in ("(", "{"):
            return "$", at
        end = _closing(text, at + 1)
        inner = text[at + 2 : end]
        if text[at + 1] == "(":
            return self._arithmetic(inner) if inner.startswith("(") else self._output(inner), end
        if not (found := _IN_BRACES.fullmatch(inner)):
            return _UNKNOWN, end
        name, operator, default = found.groups()
        if operator in ("-", "=") and not self.variables.get(name):
            value = self._word(default, 0, "")[0]
            self.variables |= {name: value} if operator == "=" else {}
            return value, end
        return self.variables.get(name, _UNKNOWN), end

    def _output(self, command: str) -> str:
        self._substituted.append(command)
        counts_gpus = re.search(r"nvidia-smi.*\|\s*wc -l", command)
        return self.variables.get("nvidia-smi", _UNKNOWN) if counts_gpus else _UNKNOWN

    def _arithmetic(self, text: str) -> str:
        """Work out a product, as sizes are. Any other arithmetic is unknown."""
        product = 1
        for factor in text.split("*"):
            name = factor.strip(" \t(){}$")
            value = self.variables.get(name, name) if not name.isdecimal() else name
            if not re.fullmatch(r"\d{1,9}", value) or re.match(r"\W*\$\{?\d", factor):
                return _UNKNOWN
            product = min(product * int(value), 10**9)
        return str(product)


def _closing(text: str, at: int) -> int:
    """Return where the bracket at `at` is closed."""
    opens, depth = text[at], 0
    brackets = "[()]" if opens == "(" else "[{}]"
    tokens = re.compile(rf"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<=\s)#.*|({brackets})""")
    for found in tokens.finditer(text, at):
        if found[1]:
            depth += 1 if found[1] == opens else -1
        if depth == 0:
            return found.start()
    return len(text)
