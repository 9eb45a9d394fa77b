"""Which component to revise for a failure."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from typing import NamedTuple

from textopt_core.engine.search import Search
from textopt_core.optimizers.racing.ledger import Entry
from textopt_core.protocols.records import Outcome

# Which component is worth revising changes as others are fixed, so only recent tries count.
_MEMORY = 6
# Imagined fixes and misses, for the suspect, for the others, and where there is no suspect.
_SUSPECT, _BYSTANDER, _UNKNOWN = (4.0, 1.0), (0.3, 3.0), (1.0, 1.0)
_DOUBT_A_SHOWING = 0.7


class Symptom(NamedTuple):
    """The components that ran, and the one that the feedback names or at which the run stopped."""

    used: tuple[str, ...]
    suspect: str | None


class Blame:
    """Starts from what a failure shows, and learns whose revisions have fixed such failures."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._helped: dict[tuple[Symptom, str], deque[bool]] = defaultdict(
            lambda: deque(maxlen=_MEMORY)
        )

    def symptom(self, outcome: Outcome) -> Symptom:
        names = self._search.instructions
        used = tuple(dict.fromkeys(s.component for s in outcome.steps if s.component in names))
        if len(used := used or tuple(names)) == 1:
            return Symptom(used, used[0])
        # One name may start with another, and some scripts put no space around a name.
        any_name = "|".join(map(re.escape, sorted(used, key=len, reverse=True)))
        named = re.findall(rf"(?<!\w)({any_name})(?!\w)", outcome.feedback or "", re.ASCII)
        return Symptom(used, named[-1] if named else used[-1] if len(used) < len(names) else None)

    def culprit(self, entry: Entry) -> str:
        """A draw, in proportion to the chance that each component is the best one to revise."""
        symptom = self.symptom(entry.last)

        def promise(name: str) -> float:
            prior = _SUSPECT if name == symptom.suspect else _BYSTANDER
            fixes, misses = prior if symptom.suspect else _UNKNOWN
            tries = self._helped[symptom, name]
            chance = self._search.rng.betavariate(fixes + sum(tries), misses + tries.count(False))
            return chance * _DOUBT_A_SHOWING ** entry.shown[name]

        return max(symptom.used, key=promise)

    def got_further(self, before: Outcome, after: Outcome) -> bool:
        """Whether a row that still fails now fails at a later step."""
        old, new = (
            used.index(suspect) if suspect else len(used) - 1
            for used, suspect in map(self.symptom, (before, after))
        )
        return after.score is not None and new > old

    def learn(self, symptom: Symptom, component: str, *, helped: bool) -> None:
        self._helped[symptom, component].append(helped)
