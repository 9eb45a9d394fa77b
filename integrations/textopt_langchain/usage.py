"""Charges each call of a LangChain model to the run."""

from __future__ import annotations

from typing import Any
from uuid import UUID

from langchain_core.outputs import LLMResult

from textopt_core import TransientError, record_usage
from textopt_langchain.outages import OutageHandler


class UsageHandler(OutageHandler):
    """Records what each model call used. A reply with no choices in it counts as an outage."""

    def __init__(self) -> None:
        super().__init__()
        self._models: dict[UUID, tuple[str, str | None]] = {}

    def on_chat_model_start(self, serialized: Any, messages: Any, **run: Any) -> None:
        self.start_model(serialized, run)

    def on_llm_start(self, serialized: Any, prompts: Any, **run: Any) -> None:
        self.on_chat_model_start(serialized, [prompts], **run)

    def on_llm_end(self, response: LLMResult, **run: Any) -> None:
        name, provider = self._models.pop(run["run_id"])
        generation = next((each for listed in response.generations for each in listed), None)
        usage = getattr(getattr(generation, "message", None), "usage_metadata", None) or {}
        legacy = (response.llm_output or {}).get("token_usage") or {}
        record_usage(
            name,
            usage.get("input_tokens") or legacy.get("prompt_tokens"),
            usage.get("output_tokens") or legacy.get("completion_tokens"),
            cached_tokens=usage.get("input_token_details", {}).get("cache_read"),
            provider=provider,
        )
        if generation is None:
            self.note_failure(TransientError(f"{name} answered with no choices"), run)
        else:
            self.note_answer(run)
            self.on_answer(generation, run)

    def on_llm_error(self, error: BaseException, **run: Any) -> None:
        del self._models[run["run_id"]]
        self.note_failure(error, run)

    def start_model(self, serialized: Any, run: dict[str, Any]) -> str:
        """Note a model call, and give the name under which it is charged."""
        self.note_start(run)
        metadata = run.get("metadata") or {}
        name: str = metadata.get("ls_model_name") or (serialized or {}).get("id", ["unknown"])[-1]
        self._models[run["run_id"]] = name, metadata.get("ls_provider")
        return name

    def on_answer(self, generation: Any, run: dict[str, Any]) -> None:
        """Subclasses read the first generation of each call here."""
