"""Named texts that print as a table and save to a file."""

from __future__ import annotations

import html
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import yaml

from textopt_core import SetupError
from textopt_langchain.handles import TextHandle

_OPTIONS = "_textopt"
_PREVIEW = 60
# The plain form of each option that is saved. A context or a config may hold credentials.
_SAVED: dict[str, Callable[[Any], Any]] = {
    "constants": list,
    "handles": lambda handles: {handle.name: handle.default for handle in handles},
    "rename": dict,
    "copy_objects": bool,
}


class Texts(dict[str, str]):
    """A dict of texts by component, which prints as a table. `texts(runnable)` makes one.

    Attributes:
        finding: The options with which `apply` finds their places again.
    """

    def __init__(
        self,
        texts: Mapping[str, str],
        finding: Mapping[str, Any] | None = None,
        kinds: Mapping[str, str] | None = None,
        others: Mapping[str, str] | None = None,
        sources: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(texts)
        self.finding = dict(finding or {})
        self._kinds, self._others, self._sources = kinds or {}, others or {}, sources or {}

    def __repr__(self) -> str:
        rows = [("component", "kind", "characters", "text", "source" if self._sources else "")]
        for name, text in {**self._others, **self}.items():
            kind = self._kinds.get(name, "") + ("" if name in self else " (frozen)")
            line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
            preview = line if len(line) <= _PREVIEW else f"{line[: _PREVIEW - 3]}..."
            rows.append((name, kind, str(len(text)), preview, self._sources.get(name, "")))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.json`, `.yaml` or `.yml` file for `apply`."""
        options = {n: plain(v) for n, plain in _SAVED.items() if (v := self.finding.get(n))}
        data = {**self, _OPTIONS: options} if options else dict(self)
        if _is_yaml(path):
            text = yaml.dump(data, Dumper=_Dumper, allow_unicode=True, sort_keys=False)
        else:
            text = json.dumps(data, ensure_ascii=False, indent=2) + "\n"
        Path(path).write_bytes(text.encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote, or any JSON or YAML mapping of names to texts."""
        parse = yaml.safe_load if _is_yaml(path) else json.loads
        try:
            data = parse(Path(path).read_bytes())
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise SetupError(f"{path} cannot be read: {error}") from None
        if not isinstance(data, dict):
            raise SetupError(f"{path} must map the names of components to texts.")
        options = data.pop(_OPTIONS, {})
        if not isinstance(options, dict) or not isinstance(options.get("handles", {}), dict):
            raise SetupError(f"The entry {_OPTIONS} of {path} is not as save() wrote it.")
        handles = [TextHandle(*each) for each in options.get("handles", {}).items()]
        return cls(data, options | {"handles": handles})


def _is_yaml(path: str | os.PathLike[str]) -> bool:
    if (suffix := Path(path).suffix.lower()) not in (".json", ".yaml", ".yml"):
        raise SetupError(f"Expected the path of a .json, .yaml or .yml file, not {str(path)!r}.")
    return suffix != ".json"


class _Dumper(yaml.SafeDumper):
    """Writes texts of several lines as blocks, so that they read and diff well."""


def _represent(dumper: _Dumper, text: str) -> yaml.Node:
    # Only double quotes keep YAML's other line breaks, such as U+0085, as they are.
    style = '"' if not text.replace("\n", "").isprintable() else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_Dumper.add_multi_representer(str, _represent)
_Dumper.add_representer(str, _represent)
