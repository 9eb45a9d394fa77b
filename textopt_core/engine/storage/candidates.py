"""The stored forms of candidates and results, which name their texts by digest.

A long search has thousands of candidates, so their texts are written once, and never copied again.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from textopt_core.engine.storage.journal import Journal
from textopt_core.engine.storage.redaction import Redactor
from textopt_core.errors import SetupError
from textopt_core.protocols.result import CandidateRecord, Result
from textopt_core.utils.json_values import Json, digest

_RECENT_CANDIDATES = 256


class TextStore:
    """Puts texts in the journal when they are first named."""

    def __init__(self, journal: Journal, redactor: Redactor) -> None:
        self._journal, self._redactor = journal, redactor
        self._stored = lru_cache(_RECENT_CANDIDATES)(self._store)
        self._record_digests: dict[int, str] = {}

    def digest(self, texts: Mapping[str, str]) -> str:
        return self._stored(tuple(texts.items()))

    def record_json(self, record: CandidateRecord) -> str:
        return self._redactor.clean(json.dumps(self._by_digest(record)))

    def result_json(self, result: Result) -> str:
        form = replace(result, candidates=[]).to_json()
        form["candidates"] = list(map(self._by_digest, result.candidates))
        return self._redactor.mask(json.dumps(form))

    def _store(self, items: tuple[tuple[str, str], ...]) -> str:
        name = digest(texts := dict(items))
        self._journal.put_candidate(name, self._redactor.mask(json.dumps(texts)))
        return name

    def _by_digest(self, record: CandidateRecord) -> Json:
        if record.id not in self._record_digests:
            self._record_digests[record.id] = self.digest(record.texts)
        return vars(record) | {"texts": self._record_digests[record.id]}


def as_scored(texts: Mapping[str, Json], folder: Path) -> dict[str, Json]:
    """The stored texts with their credentials put back from the environment, checked by digest."""
    restored: dict[str, Json] = json.loads(Redactor(()).unmask(json.dumps(texts)))
    if any(digest(each) != name for name, each in restored.items()):
        raise SetupError(
            f"A text of the run in {folder} held a credential, which was not stored, so it cannot "
            "be given back as it was scored. Set the environment variable that held it, or resume "
            "the run, which gives its result without paying again."
        )
    return restored


def record_from(form: Json, texts: Mapping[str, Json]) -> CandidateRecord:
    return CandidateRecord.from_json(_with_texts(form, texts))


def result_from(form: Json, texts: Mapping[str, Json], folder: Path) -> Result:
    records = [_with_texts(record, texts) for record in form["candidates"]]
    return Result.from_json(form | {"candidates": records}, folder)


def _with_texts(record: Json, texts: Mapping[str, Json]) -> Json:
    """Format 1 allows a record to hold its texts, or to name them."""
    held = record["texts"]
    return record | {"texts": texts[held]} if isinstance(held, str) else record
