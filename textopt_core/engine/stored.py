"""The stored forms of candidates and results, which name their texts by digest.

A long search has thousands of candidates, so their texts are written once, and never copied again.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from textopt_core.engine.journal import Journal
from textopt_core.engine.secrets import Redactor
from textopt_core.protocols.plain import Json, digest
from textopt_core.protocols.result import CandidateRecord, Result


class TextStore:
    """Puts texts in the journal when they are first named."""

    def __init__(self, journal: Journal, redactor: Redactor) -> None:
        self._journal, self._redactor = journal, redactor
        self._digests: dict[tuple[tuple[str, str], ...], str] = {}

    def digest(self, texts: Mapping[str, str]) -> str:
        key = tuple(texts.items())
        if (name := self._digests.get(key)) is None:
            name = digest(dict(texts))
            self._journal.put_candidate(name, self._redactor.clean(json.dumps(dict(texts))))
            self._digests[key] = name
        return name

    def record_json(self, record: CandidateRecord) -> str:
        return self._redactor.clean(json.dumps(self._by_digest(vars(record))))

    def result_json(self, result: Result) -> str:
        form = result.to_json()
        form["candidates"] = list(map(self._by_digest, form["candidates"]))
        return self._redactor.clean(json.dumps(form))

    def _by_digest(self, record: Json) -> Json:
        return record | {"texts": self.digest(record["texts"])}


def record_from(form: Json, texts: Mapping[str, Json]) -> CandidateRecord:
    return CandidateRecord.from_json(_with_texts(form, texts))


def result_from(form: Json, texts: Mapping[str, Json], folder: Path) -> Result:
    records = [_with_texts(record, texts) for record in form["candidates"]]
    return Result.from_json(form | {"candidates": records}, folder)


def _with_texts(record: Json, texts: Mapping[str, Json]) -> Json:
    """Format 1 allows a record to hold its texts, or to name them."""
    held = record["texts"]
    return record | {"texts": texts[held]} if isinstance(held, str) else record
