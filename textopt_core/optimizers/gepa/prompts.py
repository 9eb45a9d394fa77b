"""Alternative reflection prompts, which make the proposals from one parent more diverse."""

from __future__ import annotations

from textopt_core.engine.reflection.prompts import (
    build_reflection_prompt,
    frame,
    rejected_section,
    runs_section,
)
from textopt_core.protocols.text_model import PromptBuilder, ReflectionRequest


def build_simplify_prompt(request: ReflectionRequest) -> str:
    """A reflection prompt that asks for a shorter, plainer instruction.

    It counters the growth that the default prompt brings. Alone it teaches little that is new, so
    rotate it with others in `GepaOptimizer(reflection_strategies=...)`.
    """
    return _reflection_prompt(
        request,
        "Make the instruction shorter and plainer. Remove what repeats, what conflicts and what "
        "the runs show to mislead. Keep whatever a good answer depends on.",
    )


def build_generalize_prompt(request: ReflectionRequest) -> str:
    """A reflection prompt that asks for principles in place of rules about single cases.

    Use it when the audit finds copied facts or one-row rules. It needs a minibatch with several
    failures to generalize from.
    """
    return _reflection_prompt(
        request,
        "Find what the lost points have in common, and state it as a principle that also holds for "
        "inputs that are not shown. Replace rules about single cases with the principle behind "
        "them. Quote no name, number or sentence of these runs.",
    )


def build_rewrite_prompt(request: ReflectionRequest) -> str:
    """A reflection prompt that asks for a new instruction, written from the runs.

    It can leave a poor structure behind, but may drop rules that the minibatch does not exercise.
    """
    return _reflection_prompt(
        request,
        "Start again. Work out from the runs what the task needs, and write the instruction that "
        "you would have written for it, with a structure and wording of your own. Carry over the "
        "facts and the output format that the application relies on.",
    )


def diverse_reflection_strategies() -> tuple[PromptBuilder, ...]:
    """The default, simplifying, generalizing and rewriting prompt builders, in that order.

    Pass them as `GepaOptimizer(reflection_strategies=...)`, to get more diverse proposals.
    """
    return (
        build_reflection_prompt,
        build_simplify_prompt,
        build_generalize_prompt,
        build_rewrite_prompt,
    )


def _reflection_prompt(request: ReflectionRequest, task: str) -> str:
    return frame(request, runs_section(request), rejected_section(request), task)
