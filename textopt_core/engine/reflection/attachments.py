"""Chooses the images and PDFs that go with a reflection prompt."""

from __future__ import annotations

from functools import cached_property

from textopt_core.engine.storage.journal import Journal
from textopt_core.engine.task.options import SearchTask
from textopt_core.engine.task.plan import Plan
from textopt_core.protocols.multimodal import CHARACTERS_PER_IMAGE, MAX_IMAGES, within_budget
from textopt_core.protocols.records import Row
from textopt_core.utils.json_values import media_in
from textopt_core.utils.media import Media, media_names


class Attachments:
    """Finds the file behind a marker: in a training row, or in the journal if a rollout made it."""

    def __init__(self, plan: Plan[SearchTask], journal: Journal, affordable: int) -> None:
        self._plan, self._journal = plan, journal
        self._max_images = min(MAX_IMAGES, affordable // CHARACTERS_PER_IMAGE)

    def of(self, prompt: str) -> dict[str, Media]:
        """The files that a prompt names. If not all fit, they are spread evenly over it."""
        stored = {name: self._journal.has_media(name) for name in media_names(prompt)}
        names = [name for name, is_stored in stored.items() if is_stored or name in self._rows]
        count = min(len(names), self._max_images)
        spread = (names[index * len(names) // count] for index in range(count))
        found = ((name, self._file(name, stored[name])) for name in spread)
        return within_budget([(name, media) for name, media in found if media], self._max_images)

    @cached_property
    def _rows(self) -> dict[str, Row]:
        """Only the rows are kept, since `to_input` may load files that do not fit in memory."""
        return {name: row for row in self._plan.splits.training for name in self._in_row(row)}

    def _file(self, name: str, is_stored: bool) -> Media | None:
        return self._journal.media(name) if is_stored else self._in_row(self._rows[name]).get(name)

    def _in_row(self, row: Row) -> dict[str, Media]:
        task = self._plan.task
        return media_in([task.adapter.reader.input(row.datum), task.gold(row.datum)])
