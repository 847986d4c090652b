"""Tells from its text whether a Python command would submit jobs instead of training.

Only a submission that is sure to happen counts. A run that comes upon any other is ended there.
"""

import ast
import itertools
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rankscope._pipeline.campaign import launchers
from rankscope._pipeline.campaign.launch_lines import text_of

_MOST_FILES = 50
_SUBMITS = ("submit", "map_array", "submit_array")
_EXECUTES = ("run", "call", "check_call", "check_output", "Popen", "popen", "system", "getoutput")
_TRAINS = ("backward", "fit", "train", "init_process_group")
_SBATCH = re.compile(r"(?:^\s*|[/;&|]\s*)sbatch(?:\s|$)")
_ON_THIS_MACHINE = {"local", "debug"}
_DOUBT, _RETURN = "doubt", "return"

_HYDRA_GROUP = re.compile(
    r"^\s*-\s*(?:override\s+|optional\s+)*/?([\w/]+)\S*:\s*['\"]?([\w/-]+)", re.M
)
_HYDRA_FILE = re.compile(r"^\s*-\s*/?([\w/-]+)(?:\.yaml)?\s*$", re.M)
_HYDRA_SUBMITS = re.compile(r"^[^#\n]*(?:submitit_(?:slurm|local)|submitit_launcher)", re.M)


def how(command: list[str], workdir: Path) -> str | None:
    """Return how the command submits: `submitit`, `sbatch` or Hydra. None if it may train."""
    file = _main_file(command, workdir)
    source = text_of(file) if file else ""
    if _hydra_submits(command, source, file.parent if file else workdir):
        return "Hydra's launcher"
    if not file:
        return None
    with suppress(RecursionError), warnings.catch_warnings(action="ignore"):
        program = _Program(command)
        main = program.load(file, [file.parent, workdir])
        first = next(program.events(main.body), None)
        return None if first in (_DOUBT, _RETURN) else first
    return None


def trains(command: list[str], workdir: Path) -> bool:
    """Return whether a Python command's text shows that it trains."""
    file = _main_file(command, workdir)
    signs = rf"\.({'|'.join(_TRAINS)})\(|rankscope_step"
    return bool(launchers.tool(command) or (file and re.search(signs, text_of(file))))


def _main_file(command: list[str], workdir: Path) -> Path | None:
    for index, word in enumerate(command):
        if word.endswith(".py") and not word.startswith("-"):
            return workdir / word
        if command[index - 1 : index] == ["-m"] and word not in launchers.MODULES:
            path = workdir.joinpath(*word.split("."))
            return path / "__main__.py" if path.is_dir() else Path(f"{path}.py")
    return None


def _hydra_submits(command: list[str], source: str, folder: Path) -> bool:
    """Return whether the command is a Hydra multirun whose launcher submits jobs."""
    overrides = dict(word.lstrip("+").partition("=")[::2] for word in command)
    if overrides.get("hydra/launcher") == "basic":
        return False
    named = dict(re.findall(r"config_(path|name)\s*=\s*['\"]([^'\"]*)", source))
    following = dict(itertools.pairwise(command)) | {k: v for k, v in overrides.items() if v}
    for key, short in (("path", "-cp"), ("name", "-cn")):
        if typed := following.get(f"--config-{key}") or following.get(short):
            named[key] = typed
    root = folder / named.get("path", "")
    names = [
        named.get("name", ""),
        *(f"{group}/{value}" for group, value in overrides.items() if value),
    ]
    texts = [f"{overrides.get('hydra/launcher')}"]
    for name in names:
        text = text_of(root / f"{name.removesuffix('.yaml')}.yaml")
        groups = [f"{g}/{value}" for g, value in _HYDRA_GROUP.findall(text) if g not in overrides]
        more = [*groups, *_HYDRA_FILE.findall(text)] if len(names) < 10 * _MOST_FILES else []
        names += [other for other in more if other not in names]
        texts.append(text)
    settings = "\n".join(texts)
    # The first `-m` may be Python's own.
    arguments = command[3:] if command[1:2] == ["-m"] else command
    is_multirun = {"-m", "--multirun", "hydra.mode=MULTIRUN"} & {*arguments}
    in_settings = re.search(r"^\s*mode:\s*['\"]?MULTIRUN", settings, re.M)
    return bool((is_multirun or in_settings) and _HYDRA_SUBMITS.search(settings))


def _name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _texts(node: ast.AST) -> list[str]:
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


@dataclass
class _Program:
    """A script and the modules beside it. Functions and variables are known by their bare names."""

    command: list[str]
    files: set[Path] = field(default_factory=set)
    functions: dict[str, ast.FunctionDef] = field(default_factory=dict)
    switches: dict[str, bool] = field(default_factory=dict)
    """The options of argparse that take no value, and whether the command has them."""
    sbatch_lines: set[str] = field(default_factory=set)
    """The variables that hold an sbatch command."""
    has_executor: bool = False

    def load(self, file: Path, folders: list[Path]) -> ast.Module:
        self.files.add(file)
        try:
            module = ast.parse(text_of(file).removeprefix("\ufeff"))
        except (SyntaxError, ValueError, MemoryError):
            return ast.Module([], [])
        imported = []
        for node in ast.walk(module):
            self._note(node)
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = getattr(node, "module", None) or ""
                imported += [package, *(f"{package}.{alias.name}" for alias in node.names)]
        for name in imported:
            for other in (Path(f"{folder.joinpath(*name.split('.'))}.py") for folder in folders):
                if other not in self.files and len(self.files) < _MOST_FILES and text_of(other):
                    self.load(other, folders)
        return module

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.FunctionDef):
            self.functions.setdefault(node.name, node)
        elif isinstance(node, ast.Assign) and any(map(_SBATCH.search, _texts(node.value))):
            self.sbatch_lines.update(filter(None, map(_name, node.targets)))
        elif isinstance(node, ast.Call):
            name, texts = _name(node.func), _texts(node)
            if name in ("AutoExecutor", "SlurmExecutor"):
                chosen = [value for k in node.keywords if k.arg == "cluster" for value in [k.value]]
                typed = [word.rpartition("=")[2] for word in self.command]
                said = [text for value in chosen for text in _texts(value) or typed]
                self.has_executor = self.has_executor or not _ON_THIS_MACHINE & {*said}
            elif name == "add_argument" and "store_true" in texts:
                flags = [text for text in texts if text.startswith("-")]
                for flag in flags:
                    self.switches[flag.lstrip("-").replace("-", "_")] = bool(
                        {*flags} & {*self.command}
                    )

    def _truth(self, test: ast.expr) -> bool | None:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            inner = self._truth(test.operand)
            return None if inner is None else not inner
        if isinstance(test, ast.Compare) and "__main__" in _texts(test):
            return isinstance(test.ops[0], ast.Eq)
        if isinstance(test, ast.Compare) and (flag := f"--{_name(test.left)}") in self.command:
            given = self.command[self.command.index(flag) + 1 :][:1]
            if isinstance(test.ops[0], ast.Eq) and _texts(test):
                return given == _texts(test)
        return self.switches.get(_name(test))

    def events(self, nodes: list[ast.stmt] | list[ast.AST]) -> Iterator[str]:
        """Yield submissions, and whatever puts a later one in doubt, in the order of execution."""
        for node in nodes:
            if isinstance(node, ast.If):
                yield from self._branches(node)
            elif not isinstance(
                node, ast.FunctionDef | ast.ClassDef | ast.Lambda | ast.ExceptHandler
            ):
                yield from self.events(list(ast.iter_child_nodes(node)))
                if isinstance(node, ast.Call):
                    yield from self._call(node)
                elif isinstance(node, ast.Return):
                    yield _RETURN

    def _branches(self, node: ast.If) -> Iterator[str]:
        if (truth := self._truth(node.test)) is not None:
            yield from self.events(node.body if truth else node.orelse)
            return
        firsts = {next(self.events(branch), None) for branch in (node.body, node.orelse)}
        if len(firsts) == 1:
            yield from filter(None, firsts)
        elif _DOUBT in firsts:
            yield _DOUBT
        elif _RETURN in firsts:
            yield _RETURN

    def _call(self, call: ast.Call) -> Iterator[str]:
        name, names = _name(call.func), {_name(part) for part in ast.walk(call)}
        is_sbatch = any(map(_SBATCH.search, _texts(call))) or names & self.sbatch_lines
        if name in _SUBMITS and self.has_executor and isinstance(call.func, ast.Attribute):
            yield "submitit"
        elif (name in _EXECUTES and is_sbatch) or (name == "sbatch" and name not in self.functions):
            yield "sbatch"
        elif name in _TRAINS:
            yield _DOUBT
        # As in fire.Fire(main) and typer.run(main).
        called = [name, *map(_name, call.args)] if name in ("Fire", "run") else [name]
        for function in filter(None, (self.functions.pop(each, None) for each in called)):
            first = next(self.events(function.body), None)
            yield from [first] if first and first != _RETURN else []
