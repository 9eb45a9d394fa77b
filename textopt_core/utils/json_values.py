"""Converts users' values to JSON: in full for hashing, and truncated for storage."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json
import math
import numbers
import os
import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

from textopt_core.utils.media import Media, MediaFinder

Json: TypeAlias = Any

MAX_CHARACTERS = 20_000
CUT = " [cut]"
_MAX_DEPTH = 24
_MAX_BITS = 14_000  # Python refuses to write a number of over 4,300 digits
_STABLE_AS_TEXT = {"date", "time", "timedelta", "UUID"}


def to_json(value: Any) -> Json:
    """A value as JSON data, with no limit on its length."""
    return JsonConverter(sys.maxsize, markers=False)(value)


def with_markers(value: Any) -> Json:
    """`to_json`, with a marker in place of each image, document or other file."""
    return JsonConverter(sys.maxsize)(value)


def media_in(value: Any) -> dict[str, Media]:
    """A value's images and PDFs, by the text that stands for each in `with_markers(value)`."""
    converter = JsonConverter(sys.maxsize, keep_end=False)  # it reads lists in their order
    converter(value)
    return converter.media


def _simpler(value: Any) -> Any:
    """Convert a value one level towards JSON. Raises TypeError if it has no stable form."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=canonical)
    if isinstance(value, bytes):
        return f"<{len(value)} bytes, sha256 {hashlib.sha256(value).hexdigest()[:16]}>"
    if not isinstance(value, type):
        if dataclasses.is_dataclass(value):
            return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        for method in ("model_dump", "to_dict", "toDict", "tolist"):
            if callable(getattr(value, method, None)):
                return getattr(value, method)()
    kinds = {kind.__name__ for kind in type(value).__mro__}
    if isinstance(value, numbers.Number | os.PathLike) or kinds & _STABLE_AS_TEXT:
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} has no stable JSON form")


_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_simpler)


def canonical(value: Any) -> str:
    """JSON that is equal for equal values. Raises TypeError or ValueError if there is none."""
    return _CANONICAL.encode(value)


def digest(value: Any) -> str:
    """A short hash of a value's content, which is the same in every process."""
    return hashlib.blake2b(canonical(value).encode(), digest_size=10).hexdigest()


class JsonConverter:
    """Converts any value to JSON data of about `limit` characters at most.

    A long text or list loses its middle or, without `keep_end`, its end. `cut` is then set to True.
    With `markers`, a file is never cut but replaced by a marker, and `media` keeps it.
    """

    def __init__(
        self, limit: int = MAX_CHARACTERS, *, keep_end: bool = True, markers: bool = True
    ) -> None:
        self._finder = MediaFinder() if markers else None
        self.media = self._finder.found if self._finder else {}
        self._limit = self._remaining = limit
        self._keep_end = keep_end
        self.cut = False

    def __call__(self, value: Any) -> Json:
        self._remaining = self._limit
        return self._convert(value, 0)

    def _convert(self, value: Any, depth: int) -> Json:
        self._remaining -= 2
        if type(value) is str:
            value = self._finder.in_text(value) if self._finder else value
            # One long text leaves room for the fields after it.
            available = self._remaining if depth == 0 else self._remaining * 3 // 4
            if len(value) > (limit := max(available, 100)):
                end = f" {value[-(limit // 2) + 1 :]}" if self._keep_end else ""
                self.cut, value = True, value[: limit - len(end)] + CUT + end
            self._remaining -= len(value)
            return value if value.isascii() else value.encode(errors="replace").decode()
        if type(value) is int and value.bit_length() > _MAX_BITS:
            self.cut = True
            return f"<a number of {value.bit_length()} bits>"
        if value is None or type(value) in (int, bool):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        if depth < _MAX_DEPTH and self._remaining > 0:
            return self._convert_compound(value, depth + 1)
        self.cut = True
        return CUT

    def _convert_compound(self, value: Any, depth: int) -> Json:
        if isinstance(value, bytes) and self._finder and (marker := self._finder.in_bytes(value)):
            return self._convert(marker, depth)
        if isinstance(value, dict):
            if self._finder and (marker := self._finder.in_block(value)):
                return self._convert(marker, depth)
            fields = {}
            for key, item in value.items():
                if self._remaining <= 0:
                    self.cut = True
                    break
                name = self._convert(str(key), depth)
                fields[name] = self._convert(item, depth)
            return fields
        if isinstance(value, list | tuple):
            first: list[Json] = []
            last: list[Json] = []
            for count in range(len(value)):
                if self._remaining <= 0:
                    self.cut = True
                    first += [CUT] * self._keep_end
                    break
                if self._keep_end and count % 2:
                    last.append(self._convert(value[-1 - len(last)], depth))
                else:
                    first.append(self._convert(value[len(first)], depth))
            return first + last[::-1]
        try:
            return self._convert(_simpler(value), depth)
        except Exception:  # an output has been paid for, so it is stored in some form
            return self._convert(_describe_object(value), depth)


def _describe_object(value: Any) -> Any:
    text = str(value)
    if " at 0x" not in text:
        return text
    # An address would make the same output look different in each process.
    fields = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return fields or f"<{type(value).__name__}>"


def as_text(value: Json) -> str:
    """A string as it is, and any other JSON data serialized."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def only_field(value: Json) -> Json:
    """The value of a dict's only field. Anything else is returned as it is."""
    return next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value
