"""An adapter for a sequence of functions, each with its own instruction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from textopt_core.adapters.scored import ScoredAdapter
from textopt_core.errors import SetupError
from textopt_core.protocols.adapter import Component, Rollout, RolloutContext
from textopt_core.protocols.demos import parse_demos
from textopt_core.protocols.records import Step
from textopt_core.protocols.usage import models_of
from textopt_core.utils.calling import as_async
from textopt_core.utils.json_values import to_json
from textopt_core.utils.messages import refuse_answered
from textopt_core.utils.reasoning import without_reasoning


@dataclass(frozen=True)
class Module:
    """One stage of a pipeline.

    Attributes:
        component: The name of its instruction in the candidate.
        run: `run(instruction, input, row)` returns the next stage's input. `row` is the row's
            input, which is also the first stage's. Sync or async.
        demos: The name of a component with its examples. `run` then gets them as a fourth
            argument, a list of `Demo`.
    """

    component: str
    run: Callable[..., Any]
    demos: str | None = None


class PipelineAdapter(ScoredAdapter):
    """Passes each module's output to the next. Reflection shows a module only its own step.

    `score`, `expected` and `to_input` are as for `FunctionAdapter`.
    """

    def __init__(
        self,
        modules: Sequence[Module],
        score: Any,
        *,
        expected: str = "expected",
        to_input: Callable[[Any], Any] | None = None,
    ) -> None:
        is_list = isinstance(modules, list | tuple) and modules
        if not is_list or not all(isinstance(m, Module) and callable(m.run) for m in modules):
            raise SetupError("modules must be a list of textopt.Module(component, function).")
        declared = [models_of(module.run) for module in modules]
        models = None if None in declared else tuple(m for each in declared for m in each or ())
        super().__init__(score=score, expected=expected, to_input=to_input, models=models)
        self._modules = [replace(module, run=as_async(module.run)) for module in modules]

    def components(self, seed: Mapping[str, str]) -> dict[str, Component]:
        components = super().components(seed)
        for module in self._modules:
            for name in filter(None, (module.component, module.demos)):
                if name not in seed:
                    raise SetupError(f"seed_candidate has no text for the module's {name!r}.")
                components[name] = replace(
                    components[name], demos=name == module.demos, final=module is self._modules[-1]
                )
        return components

    def check_row(self, datum: Any) -> None:
        super().check_row(datum)
        refuse_answered(self.reader.input(datum))

    def demo_input(self, component: str, datum: Any) -> Any:
        return self.reader.input(datum) if component == self._modules[0].demos else None

    async def rollout(
        self, candidate: Mapping[str, str], datum: Any, context: RolloutContext
    ) -> Rollout:
        value = self.reader.input(datum)
        live, stored = list[Step](), list[Step]()
        for module in self._modules:
            demos = [parse_demos(candidate[module.demos])] if module.demos else []
            # A module may fill in the object that it is given, so what is stored is a copy.
            given, as_given = value, to_json(value)
            row = self.reader.input(datum)
            value = await module.run(candidate[module.component], given, row, *demos)
            answer = without_reasoning(value)  # the next module gets it all, as in the application
            for name in filter(None, (module.component, module.demos)):
                live.append(Step(name, given, value))
                stored.append(Step(name, as_given, to_json(answer)))
        return Rollout(answer, await context.grade(self.metric, datum, answer, live), stored)
