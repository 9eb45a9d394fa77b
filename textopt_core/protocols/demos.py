"""Few-shot examples, and their form as the text of a component."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from textopt_core.errors import SetupError
from textopt_core.protocols.records import Row
from textopt_core.protocols.rows import RowReader
from textopt_core.utils.json_values import Json


@dataclass(frozen=True)
class Demo:
    """One example: what a step is given, and what it should answer.

    Attributes:
        origin: Identifies the input of the row that it came from. Not part of its text.
    """

    input: Json
    output: Json
    origin: str | None = field(default=None, compare=False, repr=False)


def format_demos(demos: Iterable[Demo]) -> str:
    """The examples as JSON Lines, so that no example's text can be mistaken for another's."""
    return "\n".join(
        json.dumps({"input": demo.input, "output": demo.output}, ensure_ascii=False)
        for demo in demos
    )


def parse_demos(text: str) -> list[Demo]:
    """The examples in a demo component's text."""
    demos = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            demos.append(Demo(fields["input"], fields["output"]))
        except (ValueError, KeyError, TypeError):
            raise SetupError(
                f'Line {number} of the examples is not a JSON object with "input" and "output". '
                "Start from an empty text, or write it with textopt.format_demos."
            ) from None
    return demos


def holds_demos(text: str) -> bool:
    """Whether a text is one or more examples, and nothing else."""
    try:
        return bool(parse_demos(text))
    except SetupError:
        return False


def demo_origin(reader: RowReader, row: Row) -> str:
    """The `origin` of a demo that is made from a row. Only a training row may become a demo."""
    if row.split != "training":
        raise ValueError("Demos may come from training rows only.")
    return reader.origin(row.datum)
