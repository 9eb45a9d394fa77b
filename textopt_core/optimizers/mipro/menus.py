"""The texts that MIPRO chooses from, all made before its first trial."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from textopt_core.engine.reflection.prompts import fenced, frame
from textopt_core.engine.reflection.reflections import Revision
from textopt_core.engine.reflection.replies import UnusableReply, proposed_text
from textopt_core.engine.search.search import Search
from textopt_core.optimizers import demos
from textopt_core.optimizers.sampling import examples_section
from textopt_core.optimizers.settings import fitted
from textopt_core.protocols.demos import Demo
from textopt_core.protocols.records import Candidate
from textopt_core.protocols.text_model import ReflectionRequest

if TYPE_CHECKING:
    from textopt_core.optimizers.mipro.optimizer import MiproOptimizer

TIPS = (
    "Spell out the task and the exact form of the answer.",
    "Keep it short and direct.",
    "Give the model a role that suits the task.",
    "Describe how to tell the hard cases apart.",
    "Lay out the steps by which to reach the answer.",
    "Try an approach that the current text does not hint at.",
)
_INSTRUCTIONS, _DEMO_SETS = 5, 6
_SUMMARY_ROWS, _EXEMPLARS, _SUMMARY_CHARACTERS = 20, 3, 2_000


class Menus:
    """Each component's options, the seed's text first. All have passed the checks on proposals."""

    def __init__(self, settings: MiproOptimizer, search: Search) -> None:
        self._settings, self._search = settings, search
        names = search.instructions + search.demo_components
        self.options = {name: [search.seed.texts[name]] for name in names}

    async def fill(self, trials: int, rollouts: int) -> None:
        """Make about as many options as `trials` can try, and harvest with at most `rollouts`."""
        settings, search = self._settings, self._search
        room = trials // (2 * len(self.options))
        for name, texts in settings.component_options.items():
            for text in texts if name in self.options else ():
                self._offer({name: text}, "given")
                if not search.find(search.seed, {name: text}):
                    message = "Some component_options were rejected; `candidates` says why."
                    search.warn("options_rejected", message)
        if search.outline.can_reflect and search.instructions:
            await self._write(fitted(settings.instructions_per_component, _INSTRUCTIONS, room))
        if search.demo_components and (sets := fitted(settings.demo_sets, _DEMO_SETS, room)):
            await self._collect(sets, search.rollouts_used + rollouts)

    def _offer(self, changes: Mapping[str, str | Sequence[Demo]], source: str) -> None:
        search = self._search
        if not search.find(search.seed, changes):
            self._list(search.derive([search.seed], changes, source))

    def _list(self, child: Candidate | None) -> None:
        for name, menu in self.options.items():
            if child and child.texts[name] not in menu:
                menu.append(child.texts[name])

    async def _write(self, count: int) -> None:
        settings, search = self._settings, self._search
        summary = await self._summary() if count and settings.data_summary else ""
        revisions = []
        for name in search.instructions:
            tips = search.rng.sample(settings.tips, len(settings.tips))
            for number in range(count):
                sections = summary, examples_section(search, _EXEMPLARS)
                builder = partial(_prompt, sections, tips[number % len(tips)])
                revisions.append(Revision(search.seed, name, builder=builder, source="menu"))
        for child in await search.propose(*revisions):
            self._list(child)

    async def _summary(self) -> str:
        search = self._search
        if search.task.reflect is None:  # the adapter writes the texts, and answers no questions
            return ""
        [reply] = await search.ask(
            f"{examples_section(search, _SUMMARY_ROWS)}\n\nIn three sentences, say what task these "
            "examples come from, how the inputs vary, and what form the answers have."
        )
        try:
            summary = proposed_text(reply, "")[:_SUMMARY_CHARACTERS] if reply is not None else ""
        except UnusableReply as reason:
            search.warn("no_data_summary", f"The summary of the data was not used: {reason}.")
            return ""
        return summary and f"This describes the application's data:\n{fenced(summary)}"

    async def _collect(self, sets: int, limit: int) -> None:
        """No demos, then labelled and harvested sets in turn. `limit` caps the rollouts used."""
        settings, search, rng = self._settings, self._search, self._search.rng
        most, groups = settings.max_demos, demos.by_label(search, search.training)
        labelled = settings.max_labeled_demos
        if labelled is None:
            labelled = demos.labelled_count(groups) if most else 0
        self._offer({name: [] for name in search.demo_components}, "zero_shot")
        rows = rng.sample(search.training, min(len(search.training), limit - search.rollouts_used))
        pool = await demos.harvest(search, search.seed, rows, 3 * most, settings.demo_min_score)
        if most and rows and not pool:
            demos.warn_of_empty_harvest(search)
        best_is_offered = False
        for number in range(sets):
            if groups and labelled and not (pool and number % 2):
                rows = demos.balanced_rows(search, groups, labelled)
                left = limit - search.rollouts_used
                labels = await demos.labelled_set(search, search.seed, rows, most_rollouts=left)
                self._offer(labels, "labels")
            elif pool:
                chosen = {
                    name: rng.sample(found, rng.randint(1, min(most, len(found))))
                    if best_is_offered
                    else found[:most]
                    for name, found in pool.items()
                }
                self._offer(chosen, "harvest")
                best_is_offered = True


def _prompt(sections: Sequence[str], tip: str, request: ReflectionRequest) -> str:
    return frame(request, *sections, f"Write another instruction for the same job. {tip}")
