"""The result of auditing a text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from textopt_core.utils.formatting import Printable, fact, quoted
from textopt_core.utils.json_values import Json

_MEANINGS = {
    "copied_facts": "has facts copied from data rows",
    "one_row_rules": "has rules that fit one row each",
    "repeated_lines": "repeats itself",
    "conflicting_lines": "has lines that conflict",
}


@dataclass(frozen=True)
class AuditFinding:
    """One kind of problem in one component. `code` is stable, and `excerpts` quote the text."""

    code: str
    component: str
    excerpts: list[str]

    def __str__(self) -> str:
        return f"{self.component!r} {_MEANINGS[self.code]}: {quoted(self.excerpts)}."


@dataclass(frozen=True, repr=False)
class Audit(Printable):
    """Problems in a text that its score does not show, such as facts copied from the data.

    Attributes:
        tokens: The length of all components, estimated at four bytes per token.
        seed_tokens: The same for the seed, if there is one.
        added_cost_usd: What a call costs more than with the seed, where that is known.
        quoted_rows: How many rows the new demos and instructions quote.
    """

    findings: list[AuditFinding]
    tokens: int
    seed_tokens: int | None = None
    added_cost_usd: float | None = None
    quoted_rows: int | None = None

    @property
    def ok(self) -> bool:
        """Whether nothing was found. The audit only compares words, so it can miss problems."""
        return not self.findings

    def facts(self) -> Iterator[tuple[str, str]]:
        """The named lines that the audit adds to a summary."""
        before = "" if self.seed_tokens is None else f"{self.seed_tokens:,} -> "
        cost = self.added_cost_usd
        dollars = f", {1000 * cost:+.4f} dollars per thousand calls" if cost else ""
        yield "Length", f"about {before}{self.tokens:,} tokens{dollars}"
        if rows := self.quoted_rows:
            yield "Quotes", f"{rows:,} {'row' if rows == 1 else 'rows'} of your data"
        yield from (("Audit", str(finding)) for finding in self.findings)

    def _lines(self) -> Iterator[str]:
        yield "The audit found nothing." if self.ok else "Read the text before you ship it."
        yield from (fact(name, text) for name, text in self.facts())

    @classmethod
    def from_json(cls, data: Json) -> Self:
        """An audit as `Result.to_json` gives it."""
        return cls(**data | {"findings": [AuditFinding(**each) for each in data["findings"]]})
