"""What an entrant works with: one task, its rows and the models, with the spend counted."""

import asyncio
import random
from collections import Counter
from typing import NamedTuple

# Dollars for a million input and output tokens.
TASK_PRICE, REFLECTION_PRICE = (0.25, 2.0), (1.25, 10.0)
IN_FLIGHT = 16


class Spend(NamedTuple):
    rollouts: int
    reflections: int
    dollars: float
    seconds: float


class Session:
    """With a `clock_seed`, each call also waits as long as the simulated clock says.

    `goal` holds further options for textopt's entrants, such as `objective`.
    """

    def __init__(self, task, models, seed, test_rows, clock_seed=None, goal=None):
        self.task, self.models, self.seed, self.goal = task, models, seed, goal or {}
        self.training, self.validation, self.test = task.split(seed, test_rows)
        self._dice = None if clock_seed is None else random.Random(clock_seed)
        # A real server on a CPU is faster with larger batches. No result depends on this number.
        self.concurrency = IN_FLIGHT if self._dice else 64
        self._slots = asyncio.Semaphore(self.concurrency)
        self._rollouts, self._dollars, self._asked = 0, 0.0, Counter()

    def spend(self, loop):
        return Spend(self._rollouts, self._asked.total(), self._dollars, loop.time())

    async def run_stage(self, stage, instruction, value, demos=()):
        """One model call. `demos` are pairs of an input and an answer, sent as chat turns."""
        turns = [("system", instruction)]
        for shown, answer in demos:
            turns += [*(("user", each) for each in stage.turns(shown)), ("assistant", answer)]
        turns += [("user", each) for each in stage.turns(value)]
        messages = [{"role": role, "content": content} for role, content in turns]
        async with self._slots:
            if stage is self.task.stages[0]:
                self._rollouts += 1
                if self._dice:
                    await asyncio.sleep(20 if self._dice.random() < 1 / 30 else 1)
            answer = await self.models.answer(messages, stage.choices(value), stage.max_tokens)
        self._charge(answer, TASK_PRICE)
        return stage.passes_on(value, answer.text)

    async def rollout(self, texts, row, demos=None):
        """The row's text, and then each stage's output. `demos` has a list for some stages."""
        values = [row["text"]]
        for stage in self.task.stages:
            own = (demos or {}).get(stage.name, ())
            values.append(await self.run_stage(stage, texts[stage.name], values[-1], own))
        return values

    async def rollouts(self, texts, rows, demos=None):
        return await asyncio.gather(*(self.rollout(texts, row, demos) for row in rows))

    async def reflect(self, prompt):
        self._asked[prompt] += 1
        answer = await self.models.reflect(prompt, self._asked[prompt])
        if self._dice:
            await asyncio.sleep(10 + answer.output_tokens / 50)
        self._charge(answer, REFLECTION_PRICE)
        return answer.text

    def _charge(self, answer, price):
        self._dollars += (answer.input_tokens * price[0] + answer.output_tokens * price[1]) / 1e6
