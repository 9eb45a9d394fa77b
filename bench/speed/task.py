"""The ticket task as textopt takes it, and the bare loops that stand beside it."""

import asyncio

import textopt_core as textopt
from bench.speed.tickets import INSTRUCTION, feedback, reflect, route, tickets

CONCURRENCY = 16  # textopt's default
SEED = {"system": INSTRUCTION}


def run(texts, row):
    return route(texts["system"] + texts.get("demos", ""), row["text"])


def score(row, output):
    return textopt.Score(float(output == row["expected"]), feedback(row, output))


async def arun(texts, row):
    return run(texts, row)


async def ascore(row, output):
    return score(row, output)


async def areflect(prompt):
    return reflect(prompt)


ADAPTER = textopt.FunctionAdapter(arun, ascore)


def sets(budget):
    """Training and validation rows that suit a budget of rollouts."""
    return tickets(budget // 5), tickets(min(200, budget // 10), seed=1)


def options(budget, **changes):
    """For `optimize`, which keeps its run folder as it does by default."""
    training, validation = sets(budget)
    return {
        "seed_candidate": SEED,
        "adapter": ADAPTER,
        "training_set": training,
        "validation_set": validation,
        "reflect": areflect,
        "max_metric_calls": budget,
    } | changes


def evaluated(adapter, rows, texts=SEED):
    """How many rows `evaluate` scored. A rollout that fails is quick, and must not be timed."""
    outcomes = textopt.evaluate(texts, adapter=adapter, rows=rows)["candidate"].outcomes
    failed = [each.feedback for each in outcomes if each.score is None]
    assert not failed, failed[0]
    return len(outcomes)


_runner = asyncio.Runner()  # one loop, since async clients keep their connections on it


def in_parallel(call, rows):
    """Awaits `call(row)` for each row, as many at once as textopt does. Returns how many."""
    waiting = iter(rows)

    async def work():
        for row in waiting:
            await call(row)

    async def all_workers():
        await asyncio.gather(*(work() for _ in range(CONCURRENCY)))

    _runner.run(all_workers())
    return len(rows)
