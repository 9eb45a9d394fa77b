"""Keeps credentials out of everything that a run stores or shows."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable

from textopt_core.protocols.adapter import Adapter
from textopt_core.protocols.usage import SECRET_SETTING, Model
from textopt_core.utils.json_values import Json, digest, with_markers

_HIDDEN = "[redacted]"
MARKER = "[redacted:"
_LOOKS_SECRET = re.compile(
    r"\b(?:sk|lsv2|hf|gsk|xai)[-_][\w*.-]{6,}|\bAIza[\w-]{20,}|(?<=Bearer )[\w.~+/=-]{6,}"
    r"|(?i:(?<=key=)|(?<=token=))[\w-]{8,}|(?<=://)[^\s/:@]+:[^\s/@]+(?=@)"
)
_MAX_ERROR = 2_000


class Redactor:
    """Knows the secrets in the environment and those of the run's models.

    A variable such as `PROMPT_KEY` may name one of the `components`. That is no secret.
    """

    def __init__(self, secrets: Iterable[str], components: Iterable[str] = ()) -> None:
        found = {value for name, value in os.environ.items() if SECRET_SETTING.search(name)}
        found.difference_update(components)
        found.update(secrets)
        forms = {form for each in found if len(each.strip()) >= 6 for form in _forms(each.strip())}
        self._all = sorted(forms, key=lambda form: (-len(form), form))
        # A dummy key such as "password" is also a word that real outputs may hold.
        self._long = [s for s in self._all if len(s) >= 12 and not s.isdigit()]
        self._markers = {s: f"{MARKER}{digest(s)[:8]}]" for s in self._long}

    def clean(self, text: str, keep: Callable[[str], bool] = lambda secret: False) -> str:
        """The text without its secrets, apart from those that `keep` accepts."""
        for secret in self._long:
            if secret in text and not keep(secret):
                text = text.replace(secret, _HIDDEN)
        return text

    def mask(self, text: str) -> str:
        """The text with a marker for each secret, which `unmask` can turn back into it."""
        for secret, marker in self._markers.items():
            text = text.replace(secret, marker)
        return text

    def unmask(self, text: str) -> str:
        for secret, marker in self._markers.items() if MARKER in text else ():
            text = text.replace(marker, secret)
        return text

    def clean_json(self, value: Json) -> Json:
        return json.loads(self.clean(json.dumps(value)))

    def error(self, error: BaseException) -> str:
        """An exception as short text. Providers echo keys, so anything like a key is hidden."""
        text = with_markers(f"{type(error).__name__}: {error}".removesuffix(": "))
        for secret in self._all:
            text = text.replace(secret, _HIDDEN)
        text = _LOOKS_SECRET.sub(_HIDDEN, text[: 2 * _MAX_ERROR])[:_MAX_ERROR]
        return re.sub(r" at 0x[0-9a-fA-F]+", "", text).encode(errors="replace").decode()


def occurs_in(secret: str, values: object) -> bool:
    """Whether the values hold the secret. Models are then sent it, so it must not be replaced."""
    return secret in repr(values)


def _forms(secret: str) -> set[str]:
    """As it is, and escaped: once in a repr or in JSON, and again when that is stored."""
    once = {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]}
    return once | {json.dumps(form)[1:-1] for form in once}


def secrets_of(adapter: Adapter, models: Iterable[Model]) -> list[str]:
    return [*adapter.secrets(), *(secret for model in models for secret in model.secrets)]
