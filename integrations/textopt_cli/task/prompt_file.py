"""A prompt in a file: plain text, or a JSON list of chat messages.

Only `{column}` is a variable. All else is sent as it stands, so the file needs no escapes.
"""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from textopt_cli.data import DataWarning
from textopt_cli.data.names import key, snake_case
from textopt_cli.data.objects import json_fault
from textopt_cli.task.metrics import Metrics
from textopt_cli.task.models import choose_model
from textopt_cli.task.rows import (
    Rows,
    matching,
    named_inputs,
    other_columns,
    reference_column,
    selector,
)
from textopt_cli.task.targets import Target, Texts
from textopt_core import Component, Demo, SetupError, format_demos
from textopt_core.adapters.chat import DEMOS
from textopt_core.protocols.summary import quoted
from textopt_core.protocols.templates import FString, fill
from textopt_litellm import LiteLLMAdapter

Messages = list[dict[str, str]]

_ROLES = ("system", "developer", "user", "assistant", "tool")
# {name}, also inside the braces of JSON, but not {{name}}.
_VARIABLE = re.compile(r"(?<!\{)\{([^\W\d]\w*)\}|(?<=\{)\{([^\W\d]\w*)\}(?!\})")
_BRACED = re.compile(r"\{+([\w \-]+)\}+")


class _FileAdapter(LiteLLMAdapter):
    """Rejects a text that gains a variable: scored as plain text, it would be live in the file."""

    variables: Sequence[str] = ()

    def components(self, seed: Texts) -> dict[str, Component]:
        return {
            name: each if each.demos else replace(each, check=partial(self._objection, each))
            for name, each in super().components(seed).items()
        }

    def _objection(self, component: Component, text: str) -> str | None:
        added = [tag for tag in self.variables if tag in text and tag not in component.variables]
        return f"it adds the variable {added[0]}" if added else component.objection(text)


def prompt_target(path: Path, options: SimpleNamespace, rows: Rows, metrics: Metrics) -> Target:
    is_chat = path.suffix.lower() == ".json"
    given = _read(path, is_chat)
    if (model := choose_model(options, "model")) is None:
        raise SetupError("A prompt file needs --model, such as --model openai/gpt-5-mini.")
    if options.to_input or options.to_output:
        raise SetupError("--to-input and --to-output are for chains. Use --input COLUMN.")
    messages, exchanges = _without_exchanges(given)
    inputs = _inputs(path, [m["content"] for m in messages], options, rows)
    if not options.input:  # the loader has checked the columns that were named
        _report_blank(inputs, rows)
    messages = _with_question(messages, inputs, is_chat)
    demos = [_demo(path, pair, messages[-1]["content"], inputs) for pair in exchanges]
    escape = FString(" ".join(f"{{{name}}}" for name in inputs)).escape
    adapter = _FileAdapter(
        model.name,
        [each | {"content": escape(each["content"])} for each in messages],
        score=metrics.score,
        expected=reference_column(options),
        to_input=selector(inputs),
        **model.settings,
    )
    adapter.variables = [f"{{{name}}}" for name in inputs]
    texts = adapter.seed_candidate | ({DEMOS: format_demos(demos)} if demos else {})
    instructions = [name for name in texts if name != DEMOS]

    def save(best: Texts, file: Path) -> None:
        if file.suffix.lower() == ".json":
            unfilled = {column: f"{{{name}}}" for name, column in inputs.items()}
            text = json.dumps(adapter.messages(best, unfilled), ensure_ascii=False, indent=2)
        else:
            text = best[instructions[0]]
        file.write_text(text + "\n", "utf-8")

    def suffixes(best: Texts) -> tuple[str, ...]:
        is_one_text = not is_chat and len(instructions) == 1 and not best.get(DEMOS)
        return (path.suffix.lower(), ".txt", ".md", ".json") if is_one_text else (".json",)

    frame = adapter.messages(dict.fromkeys(texts, ""), {c: f"{{{c}}}" for c in inputs.values()})
    description = f"{path} on {model}, given {', '.join(inputs.values())}"
    return Target(description, adapter, texts, save, suffixes, frame=(frame, inputs))


def _read(path: Path, is_chat: bool) -> Messages:
    if path.suffix == ".py":
        raise SetupError(f"Name the object in that file, as in {path}:chain.")
    try:
        text = path.read_text("utf-8-sig").strip()
        messages: Messages = json.loads(text) if is_chat else [{"role": "system", "content": text}]
    except OSError as error:
        raise SetupError(f"The prompt file {path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as that.") from None
    except json.JSONDecodeError as error:
        raise SetupError(f"{path} is {json_fault(error)}") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid JSON: {error}.") from None
    if not text:
        raise SetupError(f"{path} is empty. Write a first prompt in it; one sentence will do.")
    if not (isinstance(messages, list) and messages and all(map(_is_message, messages))):
        raise SetupError(f'{path} must be a list of {{"role": "system", "content": "..."}}.')
    if unknown := [role for role in _roles(messages) if role not in _ROLES]:
        raise SetupError(f"{path} has the role {unknown[0]!r}. Use system, user or assistant.")
    return messages


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(value.get(k), str) for k in ("role", "content")
    )


def _roles(messages: Messages) -> list[str]:
    return [each["role"] for each in messages]


def _without_exchanges(given: Messages) -> tuple[Messages, list[Messages]]:
    """The messages that are no examples, and each earlier question with its answer."""
    pairs = {i: given[i : i + 2] for i in range(len(given) - 2)}
    exchanges = {i: pair for i, pair in pairs.items() if _roles(pair) == ["user", "assistant"]}
    rest = [m for i, m in enumerate(given) if i not in exchanges and i - 1 not in exchanges]
    return rest, list(exchanges.values())


def _report_blank(inputs: dict[str, str], rows: Rows) -> None:
    values = map(selector(inputs), rows)
    blank = sum(all(cell == "" for cell in each.values()) for each in values)
    if blank == len(rows):
        raise SetupError(f"No row has anything in {', '.join(inputs.values())}.")
    if blank:
        warnings.warn(f"{blank:,} row(s) give the model no input.", DataWarning, stacklevel=1)


def _inputs(path: Path, texts: list[str], options: SimpleNamespace, rows: Rows) -> dict[str, str]:
    """The column of each variable: those that --input names, or the prompt, or the only one."""
    text, named, columns = "\n".join(texts), named_inputs(options), other_columns(options, rows)
    variables = list(dict.fromkeys("".join(each) for each in _VARIABLE.findall(text)))
    for found in _BRACED.finditer(text):
        if matching([found[1]], named or columns) and found[1] not in variables:
            raise SetupError(f"In {path}, write {found[0]} as {{{_variable(found[1])}}}.")
    if named:
        spelled = {key(name): name for name in variables}
        return {spelled.get(key(name), _variable(name)): column for name, column in named.items()}
    inputs = matching(variables, columns)
    if unknown := [name for name in variables if name not in inputs]:
        raise SetupError(
            f"{path} has {{{unknown[0]}}}, but the input columns are {quoted(columns, 12)}. Use "
            f"--input {unknown[0]}=COLUMN; or, if it is plain text, name the inputs with --input."
        )
    if not inputs and len(columns) != 1:
        raise SetupError(
            f"Which of the columns {quoted(columns, 12)} does the model get? Name it with "
            f"--input COLUMN, or write {{column}} in {path}."
        )
    return inputs or {_variable(columns[0]): columns[0]}


def _variable(column: str) -> str:
    name = re.sub(r"\W", "_", snake_case(column))
    return name if name.isidentifier() else f"column_{name}"


def _with_question(messages: Messages, inputs: Collection[str], is_chat: bool) -> Messages:
    """The inputs that the prompt does not place follow it, as the user's message."""
    left = [name for name in inputs if not any(f"{{{name}}}" in m["content"] for m in messages)]
    if not left:
        return messages if is_chat else [messages[0] | {"role": "user"}]
    labelled = "\n\n".join(f"{name}: {{{name}}}" for name in left)
    return [*messages, {"role": "user", "content": labelled if left[1:] else f"{{{left[0]}}}"}]


def _demo(path: Path, pair: Messages, question: str, inputs: Collection[str]) -> Demo:
    """An earlier exchange as an example, which the search may replace and no row sees of itself."""
    asked, answer = (each["content"] for each in pair)
    pattern = re.escape(question)
    for name in inputs:
        tag = re.escape(f"{{{name}}}")
        pattern = pattern.replace(tag, f"(?P<{name}>.*?)", 1).replace(tag, f"(?P={name})")
    found = re.fullmatch(pattern, asked, re.DOTALL)
    if not found or fill(question, **found.groupdict()) != asked:
        raise SetupError(
            f"In {path}, the example {quoted([asked])} must have the form of the last message."
        )
    return Demo(found.groupdict(), answer)
