"""Writes a harvest as chat examples for fine-tuning."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from textopt_core.api.harvest import Harvest, HarvestedRollout
from textopt_core.errors import SetupError
from textopt_core.protocols.demos import parse_demos
from textopt_core.utils.json_values import Json, as_text, media_in, only_field, with_markers
from textopt_core.utils.media import content_blocks, has_markers
from textopt_core.utils.messages import conversation
from textopt_core.utils.templates import fill


def to_training_jsonl(
    harvest: Harvest,
    *,
    prompt: Literal["none", "full"] | None = None,
    task: str | None = None,
    render: Callable[[HarvestedRollout], Mapping[str, Any] | None] | None = None,
) -> str:
    """The harvest as JSON Lines of `{"messages": [...]}`, for fine-tuning a student model.

    Give exactly one of `prompt`, `task` and `render`.

    Args:
        harvest: From `harvest_rollouts`.
        prompt: "none" shows the student the input alone; "full", all that the teacher was shown.
        task: A short statement of the task, as the system message.
        render: Returns a rollout's whole example, or None to drop it.
    """
    chosen = [each for each in (prompt, task, render) if each is not None]
    if len(chosen) != 1 or prompt not in (None, "none", "full"):
        raise SetupError(
            'Say how much of the prompt the student sees, with one of prompt="none", '
            'task="A short statement.", prompt="full" and render=.'
        )
    if not isinstance(harvest, Harvest):
        raise SetupError(f"Pass what harvest_rollouts returned, not a {type(harvest).__name__}.")
    if not harvest.rollouts:
        raise SetupError("The harvest is empty, so there is nothing to train on.")

    def default_render(rollout: HarvestedRollout) -> Mapping[str, Any]:
        if prompt == "full":
            shown = _full_prompt(harvest, rollout)
        else:
            shown = [_turn("system", task)] if task else []
            shown += conversation(only_field(rollout.input)) or [_question(rollout.input)]
        return {"messages": [*shown, _turn("assistant", rollout.output)]}

    examples = [
        each for each in map(render or default_render, harvest.rollouts) if each is not None
    ]
    if not all(isinstance(each, Mapping) for each in examples):
        raise SetupError('render must return a dict, such as {"messages": [...]}, or None.')
    return "".join(json.dumps(dict(each), allow_nan=False) + "\n" for each in examples)


def _full_prompt(harvest: Harvest, rollout: HarvestedRollout) -> Sequence[Mapping[str, str]]:
    """The adapter's own messages if it can tell them, else the texts laid out as one chat."""
    if callable(messages := getattr(harvest.adapter, "messages", None)):
        return list(messages(rollout.texts, rollout.row))
    texts = {k: v for k, v in rollout.texts.items() if v and k not in harvest.demo_components}
    user_templates = [
        name
        for name, text in texts.items()
        if not name.startswith("system") and _filled(text, rollout.input) != text
    ]

    def question(given: Json) -> dict[str, str]:
        filled = "\n\n".join(_filled(texts[name], given) for name in user_templates)
        return _turn("user", filled) if user_templates else _question(given)

    system = [
        _filled(text, rollout.input) for name, text in texts.items() if name not in user_templates
    ]
    turns = [_turn("system", "\n\n".join(system))] if system else []
    for name in harvest.demo_components:
        for demo in parse_demos(rollout.texts[name]):
            turns += [question(demo.input), _turn("assistant", demo.output)]
    return [*turns, question(rollout.input)]


def _filled(text: str, given: Json) -> str:
    return fill(text, **given) if isinstance(given, dict) else text


def _question(given: Json) -> dict[str, str]:
    return _turn("user", only_field(given))


def _turn(role: str, content: Json) -> dict[str, Any]:
    text, media = as_text(with_markers(content)), media_in(content)
    files = {name: each for name, each in media.items() if has_markers(name)}
    return {"role": role, "content": content_blocks(text, files) if files else text}
