"""Reads a YAML file of settings, so that every mistake gets its file, line and key.

Scalars stay text until the model gives them a type. YAML's own guesses would turn `1:30:00` into
5400, `no` into False and `010` into 8.
"""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rankscope._base.decoding import decoded
from rankscope._base.wording import printable, shortened
from rankscope.errors import RankscopeError

Key = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
MAX_NESTING = 32

_MOST_QUOTED = 200
_NOT_UTF8 = "holds a character in an unknown encoding. Save the file as UTF-8."
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_PASTED_INDENT = re.compile(r"^[ \u00a0]+", re.MULTILINE)
_PASTED_LITTER = re.compile(r"(?<![ \t])[ \t]+$|^```\w*$", re.MULTILINE)
_PASTED_SPACE = re.compile(r"(?<=[:,-])\u00a0")


@dataclass(frozen=True)
class Document:
    """Settings as typed, and where each was typed."""

    name: str
    """Of its file. Empty where all came from the command line."""
    values: dict[str, Any]
    places: dict[Key, str] = field(default_factory=dict)

    def mistake(self, key: Key, message: str) -> RankscopeError:
        known = (key[:end] for end in range(len(key), 0, -1) if key[:end] in self.places)
        place = self.places.get(next(known, ()), self.name)
        dotted = ".".join(part for part in key if isinstance(part, str))
        parts = (place, "" if place.startswith("--") else dotted, message)
        return RankscopeError(printable(": ".join(filter(None, parts))))

    def validate(self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.values)
        except ValidationError as error:
            # A misspelt key also makes the right one missing, and the spelling is the cause.
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
            raise self.mistake(first["loc"], _explain(first, model)) from error


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower(), list(choices), 1, cutoff)), None)


def suggestion(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    match = nearest(word, known)
    return f"Did you mean `{match}`?" if match else f"Choose from: {', '.join(known)}."


class _Extent(NamedTuple):
    """The size and depth of a value, with its aliases written out."""

    values: int
    characters: int
    levels: int


class _PastLimitError(yaml.MarkedYAMLError):
    pass


class _BoundedLoader(yaml.SafeLoader):
    """Stops at the first value past a limit. An alias counts as all that it stands for."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._extents: dict[yaml.Node, _Extent] = {}
        self._values = self._characters = self._level = self._deepest = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._extents:
                raise _PastLimitError(problem="an alias refers to itself. Write the value out")
            self._count(self._extents[node], event.start_mark)
            return node
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(_Extent(1, len(getattr(event, "value", "")), 1), event.start_mark)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        self._extents[node] = _Extent(
            self._values - values, self._characters - characters, self._deepest - self._level
        )
        self._deepest = max(deepest, self._deepest)
        return node

    def _count(self, extent: _Extent, mark: Any) -> None:
        self._values += extent.values
        self._characters += extent.characters
        self._deepest = max(self._deepest, self._level + extent.levels)
        if self._deepest > MAX_NESTING:
            problem = f"nested deeper than the limit of {MAX_NESTING} levels. Check the brackets"
            raise _PastLimitError(problem=problem, problem_mark=mark)
        if self._values > MAX_VALUES or self._characters > 4 * MAX_BYTES:
            problem = (
                f"larger than the limit of {MAX_VALUES:,} values or {4 * MAX_BYTES >> 20} MiB, "
                "with its aliases written out. Shorten it"
            )
            raise _PastLimitError(problem=problem, problem_mark=mark)


def read(path: Path) -> Document:
    text = _PASTED_INDENT.sub(lambda indent: " " * len(indent[0]), _text(path))
    text = _PASTED_LITTER.sub("", _PASTED_SPACE.sub(" ", text))
    try:
        roots = [root for root in yaml.compose_all(text, _BoundedLoader) if root.tag != _NULL]
    except _PastLimitError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RankscopeError(f"{path}{line}: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise _syntax_mistake(path, text, error) from error
    if len(roots) != 1 or not isinstance(roots[0], yaml.MappingNode):
        raise RankscopeError(f"{path}: expected one set of `key: value` lines.")
    document = Document(str(path), {})
    document.values.update(_mapping(roots[0], (), document))
    return document


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise RankscopeError(f"{path}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_BYTES:
        raise RankscopeError(
            f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB. Check the path."
        )
    return re.sub(r"\r\n?", "\n", "".join(decoded([content])))


def _syntax_mistake(path: Path, text: str, error: yaml.YAMLError) -> RankscopeError:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return RankscopeError(f"{path}: not a text file. Save it as UTF-8.")
    problem = error.problem or ""
    # An unclosed bracket or quote is noticed lines after it was opened.
    unclosed = re.search("flow|quoted|simple key", error.context or "")
    mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
    remedy = "Check the indentation and brackets, and quote a value that holds `: ` or ` #`."
    if "\\t" in problem:
        remedy = "Use spaces in place of tabs."
    line = shortened("".join(text.split("\n")[mark.line : mark.line + 1]).strip(), _MOST_QUOTED)
    return RankscopeError(f"{path}:{mark.line + 1}: not valid YAML ({problem}): `{line}`. {remedy}")


def _value(node: yaml.Node, key: Key, document: Document) -> Any:
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            document.places[*key, index] = f"{document.name}:{item.start_mark.line + 1}"
        return [_value(item, (*key, index), document) for index, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        if re.search(r"[\0\ud800-\udfff]", node.value):
            remedy = "Use single quotes, in which a backslash is only a backslash."
            raise document.mistake(key, f"holds a character that no program can be given. {remedy}")
        if "\N{REPLACEMENT CHARACTER}" in node.value:
            raise document.mistake(key, _NOT_UTF8)
        return node.value
    if node.flow_style and len(node.value) == 1 and node.value[0][1].value == "":
        return f"{{{node.value[0][0].value}}}"  # an unquoted placeholder, such as {run_dir}
    return _mapping(node, key, document)


def _mapping(node: yaml.MappingNode, key: Key, document: Document) -> dict[str, Any]:
    inherited: dict[str, Any] = {}
    own: dict[str, Any] = {}
    lines: dict[str, int] = {}
    for name_node, child in node.value:
        name, line = str(name_node.value), name_node.start_mark.line + 1
        document.places[*key, name] = f"{document.name}:{line}"
        if "\N{REPLACEMENT CHARACTER}" in name:
            raise document.mistake((*key, name), _NOT_UTF8)
        if name in lines:
            raise document.mistake((*key, name), f"already set on line {lines[name]}. Keep one.")
        lines[name] = line
        merged = child.value if isinstance(child, yaml.SequenceNode) else [child]
        if name_node.tag == _MERGE and all(isinstance(one, yaml.MappingNode) for one in merged):
            for one in reversed(merged):
                inherited |= _mapping(one, key, document)
        elif child.tag != _NULL:
            own[name] = _value(child, (*key, name), document)
    return inherited | own


def _sections(model: type[BaseModel]) -> dict[str, type[BaseModel]]:
    return {
        name: kind
        for name, info in model.model_fields.items()
        for kind in (info.annotation, *get_args(info.annotation))
        if isinstance(kind, type) and issubclass(kind, BaseModel)
    }


def _unknown_key(key: Key, model: type[BaseModel]) -> str:
    name, parent = str(key[-1]), model
    for part in key[:-1]:
        # A name of the user's own, as of a rule, leads to the same kind of section.
        parent = _sections(parent).get(str(part), parent)
    if name in model.model_fields:
        return "belongs at the top level. Remove its indentation."
    for section, kind in _sections(model).items():
        if name in kind.model_fields:
            return f"belongs under `{section}:`. Move it there, indented."
    return f"unknown key. {suggestion(name, parent.model_fields)}"


def _explain(error: ErrorDetails, model: type[BaseModel]) -> str:
    kind, typed = error["type"], shortened(str(error["input"]), _MOST_QUOTED)
    if kind == "extra_forbidden":
        return _unknown_key(error["loc"], model)
    if kind == "missing":
        return "is missing. `rankscope init` writes an example."
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return f"`{typed}` is not known. {suggestion(typed, choices)}"
    if kind in ("model_type", "dict_type"):
        return f"expected indented `key: value` lines, not `{typed}`."
    if kind == "string_type":
        return f"expected text, not `{typed}`. Put it in quotes."
    expected = error["msg"].removeprefix("Input ").partition(", unable")[0]
    return f"{expected}, not `{typed}`."
