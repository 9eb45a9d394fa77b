"""Builds few-shot examples: labelled ones from reference answers, harvested ones from rollouts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import TypeAlias

from textopt_core.engine.search.search import Search
from textopt_core.measurement.splitting import are_classes
from textopt_core.protocols.adapter import Adapter
from textopt_core.protocols.demos import Demo, demo_origin, parse_demos
from textopt_core.protocols.records import Candidate, Outcome, Row
from textopt_core.utils.json_values import JsonConverter, as_text
from textopt_core.utils.options import python_only

DemoSet: TypeAlias = dict[str, list[Demo]]

_MAX_LABELLED = 24
_MIN_LABELLED = 8


def by_label(search: Search, rows: Iterable[Row]) -> list[list[Row]]:
    """The rows that have an answer, grouped by it."""
    groups, to_json = defaultdict(list), JsonConverter()
    for row in rows:
        if (answer := search.task.gold(row.datum)) is not None:
            groups[as_text(to_json(answer))].append(row)
    return list(groups.values())


def labelled_count(groups: Sequence[Sequence[Row]]) -> int:
    """The default size of a labelled set: two examples per class, from 8 to 24."""
    if not are_classes(groups, sum(map(len, groups))):
        return _MIN_LABELLED
    return max(_MIN_LABELLED, min(_MAX_LABELLED, 2 * len(groups)))


def rows_in_turn(search: Search, groups: Sequence[Sequence[Row]], count: int) -> list[Row]:
    """A stratified sample, drawn round-robin from the classes so that every prefix is balanced."""
    rng = search.rng
    chosen = rng.sample(groups, min(count, len(groups)))
    turns = zip_longest(*(rng.sample(group, min(count, len(group))) for group in chosen))
    return list(islice(filter(None, chain.from_iterable(turns)), count))


def balanced_rows(search: Search, groups: Sequence[Sequence[Row]], count: int) -> list[Row]:
    """`rows_in_turn`, in random order."""
    rows = rows_in_turn(search, groups, count)
    return search.rng.sample(rows, len(rows))


def labelled_demo(
    search: Search, component: str, row: Row, outcome: Outcome | None = None
) -> Demo | None:
    """The row's own answer as a demo for the final step.

    Where earlier steps make that step's input, it is read from `outcome`, a rollout of the row.
    """
    if not search.components[component].final or (answer := search.task.gold(row.datum)) is None:
        return None
    given = search.task.adapter.demo_input(component, row.datum)
    if (
        given is None
        and outcome
        and (seen := harvested_demo(search.task.adapter, component, outcome))
    ):
        given = seen.input
    to_json = JsonConverter()
    demo = Demo(to_json(given), to_json(answer), search.origin(row))
    return None if given is None or to_json.cut else demo


def harvested_demo(adapter: Adapter, component: str, outcome: Outcome) -> Demo | None:
    """What the component's step was given and produced in one rollout."""
    step = next((each for each in outcome.steps if each.component == component), None)
    if step is None or outcome.cut:
        return None
    to_json, row = JsonConverter(), outcome.row
    given = step.input
    if given is None:
        given = to_json(adapter.demo_input(component, row.datum))
    output = outcome.output if step.output is None else step.output
    usable = given is not None and output is not None and not to_json.cut
    return Demo(given, output, demo_origin(adapter.reader, row)) if usable else None


async def labelled_set(
    search: Search,
    candidate: Candidate,
    rows: Sequence[Row],
    known: Mapping[Row, Outcome] | None = None,
    most_rollouts: int | None = None,
) -> DemoSet:
    """Demos made of the rows' reference answers.

    This costs rollouts only if the final step's input is produced by earlier steps.
    """
    seen = dict(known or {})
    finals = [name for name in search.demo_components if search.components[name].final]
    unknown = [
        r for r in rows if r not in seen and not all(labelled_demo(search, n, r) for n in finals)
    ]
    seen |= {o.row: o for o in await search.evaluate(candidate, unknown[:most_rollouts], "harvest")}
    return _drop_missing(
        {name: [labelled_demo(search, name, row, seen.get(row)) for row in rows] for name in finals}
    )


def harvested_set(
    search: Search, outcomes: Iterable[Outcome], count: int, min_score: float | None = None
) -> DemoSet:
    """Demos for every step from the best of these rollouts, the highest scores first."""
    good = [outcome for outcome in outcomes if search.scale.is_good(outcome, min_score)]
    best = sorted(good, key=search.scale.rank_value, reverse=True)[:count]
    return _drop_missing(
        {
            name: [harvested_demo(search.task.adapter, name, o) for o in best]
            for name in search.demo_components
        }
    )


async def harvest(
    search: Search,
    candidate: Candidate,
    rows: Iterable[Row],
    count: int,
    min_score: float | None = None,
) -> DemoSet:
    """Run `candidate` on rows until `count` rollouts are good enough to be demos."""
    outcomes: list[Outcome] = []
    left, missing = iter(rows), count
    while missing > 0 and (batch := list(islice(left, max(missing, len(outcomes) // 2)))):
        outcomes += await search.evaluate(candidate, batch, "harvest")
        missing = count - sum(search.scale.is_good(each, min_score) for each in outcomes)
    return harvested_set(search, outcomes, count, min_score)


def blocks_of(search: Search, candidate: Candidate) -> DemoSet:
    """The demos in each of a candidate's demo components."""
    return {name: parse_demos(candidate.texts[name]) for name in search.demo_components}


def new_demos(
    search: Search, parent: Candidate, outcomes: Iterable[Outcome], min_score: float | None
) -> DemoSet:
    """Demos from the good rollouts, the best first, for inputs that `parent` has no demo of."""
    outcomes, blocks = list(outcomes), blocks_of(search, parent)
    found: DemoSet = {}
    for name, demos in harvested_set(search, outcomes, len(outcomes), min_score).items():
        for demo in demos:
            known = blocks[name] + found.get(name, [])
            # A demo's text may differ from its row's, where personal data was replaced.
            is_known = demo.origin in set(map(search.origin_of, blocks[name]))
            if not is_known and all(demo.input != each.input for each in known):
                found.setdefault(name, []).append(demo)
    return found


def warn_of_empty_harvest(search: Search) -> None:
    search.warn(
        "empty_harvest",
        "A harvest found no rollout good enough to be a demo. Give the rows reference answers"
        f"{python_only(', or lower demo_min_score')}.",
    )


def _drop_missing(demos: dict[str, list[Demo | None]]) -> DemoSet:
    found = {name: [demo for demo in each if demo] for name, each in demos.items()}
    return {name: each for name, each in found.items() if each}
