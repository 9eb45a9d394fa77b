"""Where a text stands in the application's Python source or prompt files."""

from __future__ import annotations

import ast
import linecache
import os
import re
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import yaml

from textopt_langchain import functions

_TEXT_SUFFIXES = {".txt", ".md", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl", ".mustache"}
_DATA_SUFFIXES = {".yaml", ".yml", ".json"}
_SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages", "venv", "build", "dist"}
_MOST_ENTRIES = 3000  # A script may lie in a home folder.
_LARGEST_FILE = 200_000  # A larger file is data.


class Origin(TypedDict):
    """The place of a text in a file. The span includes any quotes and prefix.

    Attributes:
        line: Counts from 1, as `end_line` does.
        column: Counts characters from 0, as `end_column` does, which is exclusive.
        kind: A Python literal, a scalar of a YAML or JSON file, or a whole file.
        syntax: The template syntax in which a new text's fixed parts must be escaped.
    """

    file: str
    line: int
    column: int
    end_line: int
    end_column: int
    kind: Literal["string", "f-string", "docstring", "yaml", "json", "file"]
    syntax: str


class FileText(NamedTuple):
    """A string in a file, with the names of the variables or keys that hold it."""

    value: str
    keys: tuple[str, ...]
    origin: Origin


class PythonFile:
    """The syntax tree of a module or a notebook cell."""

    def __init__(self, name: str, source: str) -> None:
        self.name, self._lines, self.tree = name, source.split("\n"), ast.parse(source)
        self.parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def origin(self, node: ast.expr) -> Origin:
        def column(line: int, offset: int | None) -> int:  # `ast` counts bytes
            return len(self._lines[line - 1].encode()[:offset].decode())

        is_docstring = isinstance(self.parents[node], ast.Expr)
        is_formatted, end = isinstance(node, ast.JoinedStr), node.end_lineno or node.lineno
        return Origin(
            file=self.name,
            line=node.lineno,
            column=column(node.lineno, node.col_offset),
            end_line=end,
            end_column=column(end, node.end_col_offset),
            kind="f-string" if is_formatted else "docstring" if is_docstring else "string",
            syntax="plain",
        )

    def holders(self, node: ast.AST) -> Iterator[str]:
        """The variables, classes and functions around a node, from the innermost outwards."""
        while parent := self.parents.get(node):
            node = parent
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                yield last_name(target)
            elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                yield node.name

    @cached_property
    def strings(self) -> list[FileText]:
        return [
            FileText(node.value, tuple(self.holders(node)), self.origin(node))
            for node, parent in self.parents.items()
            if isinstance(node, ast.Constant)
            and isinstance(node.value, str)
            and not isinstance(parent, ast.JoinedStr)
        ]


def last_name(node: ast.AST) -> str:
    """`b` for both `b` and `a.b`, and nothing for any other expression."""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def python_file(name: str) -> PythonFile | None:
    """None if the source is not available, as for code that was passed to `exec`."""
    linecache.checkcache(name)
    return _parse(name, "".join(linecache.getlines(name)))


@lru_cache(256)
def _parse(name: str, source: str) -> PythonFile | None:
    with suppress(SyntaxError, ValueError):
        return PythonFile(name, source) if source else None
    return None


def own_modules() -> list[dict[str, Any]]:
    """The globals of each imported module that is not part of an installed package."""
    every = (object.__getattribute__(m, "__dict__") for m in _imported())
    return [each for each in every if each.get("__file__") and not functions.is_installed(each)]


def _imported() -> Iterator[Any]:
    return (each for each in list(sys.modules.values()) if issubclass(type(each), type(sys)))


def read_texts(path: Path) -> list[FileText]:
    """A text file as one string, or each string of a YAML or JSON file."""
    try:
        source = path.read_text("utf-8") if path.stat().st_size <= _LARGEST_FILE else ""
        if path.suffix in _DATA_SUFFIXES:
            return list(_scalars(yaml.compose(source, yaml.SafeLoader), (), path))
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return []
    lines = source.split("\n")
    return [FileText(source, (), _file_origin(path, (0, 0), (len(lines) - 1, len(lines[-1]))))]


def _scalars(node: Any, keys: tuple[str, ...], path: Path) -> Iterator[FileText]:
    if isinstance(node, yaml.ScalarNode):
        start, end = ((mark.line, mark.column) for mark in (node.start_mark, node.end_mark))
        yield FileText(node.value, keys, _file_origin(path, start, end))
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            yield from _scalars(value, (*keys, str(key.value)), path)
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            yield from _scalars(value, keys, path)


def _file_origin(path: Path, start: tuple[int, int], end: tuple[int, int]) -> Origin:
    is_yaml = path.suffix in (".yaml", ".yml")
    return Origin(
        file=str(path),
        line=start[0] + 1,
        column=start[1],
        end_line=end[0] + 1,
        end_column=end[1],
        kind="yaml" if is_yaml else "json" if path.suffix == ".json" else "file",
        syntax="plain",
    )


class SourceIndex:
    """Searches the application's files.

    Args:
        reached: The Python files with code that the runnable can call. They are searched first.
    """

    def __init__(self, reached: Iterable[str]) -> None:
        self._reached = list(dict.fromkeys(reached))

    def files_named(self, words: Collection[str]) -> list[Path]:
        """The prompt files whose names can be put together from some strings.

        Of files with the same name, it is the one with most of its folders among the strings.
        """
        given = [Path(word) for word in words if os.path.isabs(word) and os.path.isfile(word)]
        parts = {part for word in words for part in Path(word).parts}
        name = re.compile(f"(?:{'|'.join(map(re.escape, parts))}){{1,4}}")
        found: dict[str, list[Path]] = {}
        for path in [*filter(_is_prompt_file, given), *self._prompt_files]:
            if name.fullmatch(path.name):
                found.setdefault(path.name, []).append(path)
        return [max(same, key=lambda path: len(parts & {*path.parts})) for same in found.values()]

    def locate(self, value: str, names: Sequence[str]) -> list[Origin]:
        """The one literal that a string came from, or nothing if that cannot be told.

        Of equal literals, it is the one that is held under most of `names`.
        """
        if not (words := value.split()):
            return []
        clue = max(filter(str.isalnum, words), key=len, default="")
        for texts in (self._python_strings(clue), self._file_strings(clue)):
            ranked = [
                ((len({*names} & {*each.keys}), each.origin["file"] in self._reached), each.origin)
                for each in texts
                if each.value.split() == words
            ]
            if ranked:
                best = [origin for rank, origin in ranked if rank == max(r for r, _ in ranked)]
                return best if len(best) == 1 else []
        return []

    def _python_strings(self, clue: str) -> Iterator[FileText]:
        for name in self._python_files:
            if clue in "".join(linecache.getlines(name)) and (file := python_file(name)):
                yield from file.strings

    def _file_strings(self, clue: str) -> Iterator[FileText]:
        for path in self._prompt_files:
            with suppress(OSError):
                if path.stat().st_size <= _LARGEST_FILE and clue.encode() in path.read_bytes():
                    yield from read_texts(path)

    @cached_property
    def _python_files(self) -> list[str]:
        return list(dict.fromkeys([*self._reached, *(each["__file__"] for each in own_modules())]))

    @cached_property
    def _prompt_files(self) -> list[Path]:
        """Those beside the reached code, in the project above it and in the working folder."""
        roots = []
        for folder in (Path(name).absolute().parent for name in self._reached):
            roots.append(folder)
            while (folder / "__init__.py").exists() or folder.name == "src":
                roots.append(folder := folder.parent)
        roots = [each for each in (*roots, Path.cwd()) if each.name not in _SKIPPED_FOLDERS]
        entries = (islice(_entries(root), _MOST_ENTRIES) for root in dict.fromkeys(roots))
        return list(dict.fromkeys(p for each in entries for p in each if _is_prompt_file(p)))


def _is_prompt_file(path: Path) -> bool:
    return path.suffix in _TEXT_SUFFIXES or path.suffix in _DATA_SUFFIXES


def _entries(root: Path) -> Iterator[Path]:
    """All that lies under a folder, in breadth-first order."""
    waiting = deque([root])
    while waiting:
        with suppress(OSError):
            for entry in sorted(os.scandir(waiting.popleft()), key=lambda each: each.name):
                if not entry.name.startswith(".") and entry.name not in _SKIPPED_FOLDERS:
                    yield Path(entry)
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(Path(entry))
