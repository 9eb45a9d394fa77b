"""The entrants. Each is a generator of `Entry`, given a session, an event loop and a budget."""

import asyncio
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import textopt_core as textopt
from bench.real.session import Spend

UNSEARCHED_DEMOS = 36
MOST_CHARACTERS_READ = 60_000


class Entry(NamedTuple):
    """What an entrant returns for a budget of rollouts, and what that took."""

    budget: int
    spend: Spend
    texts: dict
    demos: dict | None = None
    search: dict | None = None


def seed(session, loop, budget):
    yield Entry(0, session.spend(loop), session.task.seed_texts)


def unsearched_demos(session, loop, budget):
    """The first training rows as chat turns of the last stage."""
    if demos := _first_demos(session):
        yield Entry(0, session.spend(loop), session.task.seed_texts, demos)


def one_read(session, loop, budget, with_demos=False):
    """No rollouts: for each stage, the reflection model reads the labelled rows once."""
    if "label" not in session.training[0]:
        return
    rows = session.training
    rows = rows[: MOST_CHARACTERS_READ * len(rows) // sum(len(row["text"]) for row in rows)]
    rows = sorted(rows, key=lambda row: row["label"])
    shown = "\n".join(f"- {row['text']!r} -> {row['label']}" for row in rows)
    seeds = session.task.seed_texts
    steps = "".join(f"Step {number}: {text}\n" for number, text in enumerate(seeds.values(), 1))
    system = f"It is one step of this system:\n{steps}\n" if len(seeds) > 1 else ""

    async def read():
        return await asyncio.gather(
            *(
                session.reflect(
                    f"A language model ({session.models.name}) follows this instruction:\n"
                    f"```\n{text}\n```\n\n{system}Inputs with their right answers:\n{shown}\n\n"
                    "Write the instruction that will make it most accurate on new inputs. Reply "
                    "with it in one fenced block, and nothing else."
                )
                for text in seeds.values()
            )
        )

    replies = loop.run_until_complete(read())
    texts = {name: reply.strip("`\n") for name, reply in zip(seeds, replies, strict=True)}
    yield Entry(0, session.spend(loop), texts, _first_demos(session) if with_demos else None)


def _first_demos(session):
    task, rows = session.task, session.training[:UNSEARCHED_DEMOS]
    demos = [(task.as_demo(row), row["label"]) for row in rows if "label" in row]
    return {task.stages[-1].name: demos} if demos else None


def textopt_search(session, loop, budget, optimizer=None, with_demos=False):
    task, last = session.task, session.task.stages[-1]

    def module(stage):
        @textopt.calls_model(session.models.name)
        async def run(instruction, value, row, demos=()):
            pairs = [(demo.input, demo.output) for demo in demos]
            return await session.run_stage(stage, instruction, value, pairs)

        return textopt.Module(stage.name, run, "demos" if with_demos and stage is last else None)

    async def score(row, output):
        return textopt.Score(*task.metric(row, output))

    adapter = textopt.PipelineAdapter(
        list(map(module, task.stages)),
        score,
        expected="label" if "label" in session.training[0] else "expected",
        to_input=lambda row: row["text"],
    )
    search = textopt.aoptimize(
        seed_candidate=task.seed_texts | ({"demos": ""} if with_demos else {}),
        adapter=adapter,
        training_set=session.training,
        validation_set=session.validation,
        reflect=session.reflect,
        optimizer=optimizer,
        max_metric_calls=budget,
        concurrency=session.concurrency,
        seed=session.seed,
        run_dir=None,
        progress=False,
        **session.goal,
    )
    result = loop.run_until_complete(search)
    texts = dict(result.best_candidate)
    facts = {
        "validation": [result.seed_score, result.best_score],
        "constraints_met": all(each.met for each in result.constraints),
        "validated": [[each.tokens, each.score] for each in result.tradeoffs()],
        "warnings": [each.code for each in result.warnings],
    }
    demos = [(demo.input, demo.output) for demo in textopt.parse_demos(texts.pop("demos", ""))]
    yield Entry(budget, session.spend(loop), texts, {last.name: demos}, facts)


class _GepaAdapter:
    """Runs each of gepa's batches at once, and shows each stage its own input and output."""

    propose_new_texts = None

    def __init__(self, session, loop):
        self._session, self._loop = session, loop

    def evaluate(self, batch, candidate, capture_traces=False):
        from gepa import EvaluationBatch

        traces = self._loop.run_until_complete(self._session.rollouts(candidate, batch))
        outputs = [values[-1] for values in traces]
        scores, feedback = zip(*map(self._session.task.metric, batch, outputs), strict=True)
        return EvaluationBatch(outputs, list(scores), list(zip(traces, feedback, strict=True)))

    def make_reflective_dataset(self, candidate, batch, components):
        return {
            name: [
                {"Input": values[number], "Output": values[number + 1]}
                | ({"Final output": values[-1]} if number + 2 < len(values) else {})
                | {"Feedback": feedback}
                for values, feedback in batch.trajectories
            ]
            for number, name in enumerate(candidate)
            if name in components
        }


def gepa_package(session, loop, budget, **settings):
    """gepa's search does not depend on its budget, so a longer run also gives the entry for 400.

    It checks its budget between iterations, so it may finish one past the budget.
    """
    import gepa

    entries, budgets = [], sorted({min(400, budget), budget})

    def is_done(state):
        scores = state.program_full_scores_val_set
        while len(entries) < len(budgets) and state.total_num_evals >= budgets[len(entries)]:
            best = state.program_candidates[scores.index(max(scores))]
            entries.append(Entry(budgets[len(entries)], session.spend(loop), best))
        return len(entries) == len(budgets)

    gepa.optimize(
        session.task.seed_texts,
        session.training,
        session.validation,
        adapter=_GepaAdapter(session, loop),
        reflection_lm=lambda prompt: loop.run_until_complete(session.reflect(prompt)),
        stop_callbacks=is_done,
        logger=SimpleNamespace(log=lambda message: None),
        seed=session.seed,
        **settings,
    )
    yield from entries


ENTRANTS = {
    "seed": seed,
    "unsearched_demos": unsearched_demos,
    "one_read": one_read,
    "one_read_with_demos": partial(one_read, with_demos=True),
    "gepa": gepa_package,
    "gepa_tuned": partial(
        gepa_package, reflection_minibatch_size=20, candidate_selection_strategy="current_best"
    ),
    "textopt": textopt_search,
    "textopt_with_demos": partial(textopt_search, with_demos=True),
    "textopt_gepa": partial(textopt_search, optimizer=textopt.GepaOptimizer()),
}
