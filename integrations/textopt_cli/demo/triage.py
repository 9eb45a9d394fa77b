"""The demo's chain and its run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from autoevals import ExactMatch
from langchain_core.messages import AIMessage, SystemMessage, convert_to_openai_messages
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompt_values import PromptValue
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import Runnable, RunnableLambda

from textopt_cli.console import Console
from textopt_cli.data import load_rows
from textopt_cli.demo.local_model import SMALLEST, LocalModel
from textopt_cli.run_folder import open_run_dir
from textopt_core import Result, SetupError
from textopt_langchain import optimize_runnable
from textopt_litellm import LiteLLMModel

TICKETS = Path(__file__).with_name("tickets.csv")
_MAX_LABELS = 200


def triage_chain(labels: Sequence[str], model: Runnable[Any, Any]) -> Runnable[Any, str]:
    """The seed is a fair baseline: it lists the labels and asks for only a label."""
    instruction = (
        f"Classify the customer's message as one of these labels: {', '.join(labels)}. "
        "Reply with the label only."
    )
    prompt = ChatPromptTemplate([SystemMessage(instruction), ("human", "{text}")])
    return prompt | model | StrOutputParser() | RunnableLambda(lambda text: str(text).strip())


def run_demo(options: SimpleNamespace, console: Console) -> Result:
    data, model, reflect = options.data, options.model, options.reflect
    loaded = load_rows(data or TICKETS, ["text"], expected="label")
    rows = [{name: str(row[name]) for name in ("text", "label")} for row in loaded]
    labels = sorted({row["label"] for row in rows})
    if not 2 <= len(labels) <= _MAX_LABELS:
        raise SetupError(f"The demo takes 2 to {_MAX_LABELS} labels; {data} has {len(labels)}.")
    reflection_model = LiteLLMModel(reflect) if reflect else None
    source = f"rows of {data}" if data else "model-written, model-labelled support tickets"
    console.tell(f"Triage of {len(rows)} {source}, by {model or SMALLEST}.")
    if model:
        chat_model = _as_runnable(LiteLLMModel(model))
    else:
        local = LocalModel()
        chat_model = local.chat_model(max_tokens=max(map(len, labels)) // 2 + 4)
    return optimize_runnable(
        triage_chain(labels, chat_model),
        training_set=rows,
        score=ExactMatch(),
        expected="label",
        reflect=reflection_model,
        max_metric_calls=options.max_calls,
        concurrency=8 if model else 1,
        seed=options.seed,
        run_dir=open_run_dir(options.run_dir, console),
        task_version=model,
    )


def _as_runnable(model: LiteLLMModel) -> Runnable[Any, Any]:
    async def ask(prompt: PromptValue) -> AIMessage:
        choice = await model.complete(convert_to_openai_messages(prompt.to_messages()))
        return AIMessage(choice.message.content or "")

    return RunnableLambda(ask)
