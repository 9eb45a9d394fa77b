"""Asks the reflection model, or a proposer that stands in for it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from textopt_core.engine.dispatcher import Call, Dispatcher
from textopt_core.engine.plan import Plan, describe
from textopt_core.engine.prompting import (
    MAX_EVIDENCE,
    build_reflection_prompt,
    echoes_prompt,
    render_records,
)
from textopt_core.engine.replies import UnusableReply, proposed_text, spaced_like
from textopt_core.engine.reporting import Reporting
from textopt_core.protocols.calling import as_async
from textopt_core.protocols.demos import Demo
from textopt_core.protocols.events import ReflectionFinished
from textopt_core.protocols.plain import Json, digest
from textopt_core.protocols.records import Candidate, Outcome
from textopt_core.protocols.text_model import PromptBuilder, ReflectionRequest, Reply, as_reply
from textopt_core.protocols.usage import models_of


@dataclass(frozen=True)
class Revision:
    """A request for one new text.

    Attributes:
        parent: The candidate to revise.
        component: Which of its texts.
        outcomes: Training rollouts to show as evidence, the most telling first.
        builder: Writes the prompt. The user's `prompt_builder` replaces it where there is evidence.
        rejected: Earlier revisions that did not help.
        max_records: The most outcomes to show.
        max_characters: The most characters of evidence, rejected revisions included.
        source: Goes in the child's lineage.
        append: The model's reply is added to the text, and does not replace it.
    """

    parent: Candidate
    component: str
    outcomes: Sequence[Outcome] = ()
    builder: PromptBuilder = build_reflection_prompt
    rejected: Sequence[str] = ()
    max_records: int | None = None
    max_characters: int = MAX_EVIDENCE
    source: str = "reflection"
    append: bool = False


@dataclass(frozen=True)
class Edit:
    """A request for one child that may differ from its parent in several components.

    Attributes:
        parent: The candidate to change.
        revisions: The texts that reflection writes. If one is unusable, the child is rejected.
        changes: The texts and demos that are ready.
        source: Goes in the child's lineage.
    """

    parent: Candidate
    revisions: Sequence[Revision] = ()
    changes: Mapping[str, str | Sequence[Demo]] = field(default_factory=dict)
    source: str = "reflection"


class Draft(NamedTuple):
    """A proposed text, or what there is of it and why it cannot be used."""

    text: str
    objection: str | None = None


class Reflections:
    """Each asking of a prompt is a new sample, journaled under the prompt and its number."""

    def __init__(self, plan: Plan, dispatcher: Dispatcher, reporting: Reporting) -> None:
        self.dispatcher, self.reporting = dispatcher, reporting
        self._task, self._components = plan.task, plan.components
        # A resume with another model, or a higher token limit, must not replay the old replies.
        self._model = describe(models_of(plan.task.reflect))
        self._samples: Counter[str] = Counter()

    async def ask(self, prompts: Sequence[str], iteration: int) -> list[Reply | None]:
        """The model's replies; None for a call that was lost."""
        return await self._run([self._call(self._task.reflect, p, p, iteration) for p in prompts])

    async def draft(self, revisions: Sequence[Revision], iteration: int) -> list[Draft]:
        proposer = self._task.adapter.propose
        requests = [self._request(revision) for revision in revisions]
        calls = []
        for revision, request in zip(revisions, requests, strict=True):
            prompt = ((request.records and self._task.prompt_builder) or revision.builder)(request)
            argument = request if proposer else prompt
            calls.append(self._call(proposer or self._task.reflect, argument, prompt, iteration))
        replies = await self._run(calls)
        drafts = []
        for reply, request, revision in zip(replies, requests, revisions, strict=True):
            text, objection = _draft(reply, request.text, verbatim=proposer is not None)
            if revision.append and not (proposer or objection):
                text = _appended(request.text, text)
            drafts.append(Draft(self._components[request.component].repair(text), objection))
        return drafts

    def _request(self, revision: Revision) -> ReflectionRequest:
        name, room = revision.component, revision.max_characters
        if any(outcome.row.split != "training" for outcome in revision.outcomes):
            raise ValueError("Reflection may read training rows only.")
        found = (self._task.adapter.evidence(name, outcome) for outcome in revision.outcomes)
        records = tuple(filter(None, found))[: revision.max_records]
        rejected = []
        for text in revision.rejected:
            if len(text) <= room - revision.max_characters // 2:
                rejected.append(text)
                room -= len(text)
        return ReflectionRequest(
            name,
            revision.parent.texts[name],
            records,
            render_records(records, room),
            tuple(rejected),
            self._components[name].variables,
            self._task.length_cap(name),
            self._task.guidance,
        )

    def _call(
        self, model: Callable[[Any], Any], argument: Any, prompt: str, iteration: int
    ) -> Call:
        name = digest([self._model, prompt])
        self._samples[name] += 1
        key = f"{name} {self._samples[name]}"
        return _ReflectionCall(self, key, lambda: as_async(model)(argument), prompt, iteration)

    async def _run(self, calls: list[Call]) -> list[Reply | None]:
        accounts = self.dispatcher.accounts
        before = accounts.seconds, self.dispatcher.journal.totals.calls["reflection"]
        bodies = await self.dispatcher.run(calls)
        accounts.note_reflections(*before)
        self.dispatcher.require_success("reflection")
        return [Reply(b["text"], truncated=b["truncated"]) if "text" in b else None for b in bodies]


class _ReflectionCall(Call):
    kind = "reflection"

    def __init__(
        self, owner: Reflections, key: str, ask: Callable[[], Any], prompt: str, iteration: int
    ) -> None:
        self.key, self._owner, self._ask = key, owner, ask
        self._prompt, self._iteration = prompt, iteration

    async def perform(self) -> Json:
        reply = as_reply(await self._ask())
        return {"text": reply.encode(errors="replace").decode(), "truncated": reply.truncated}

    def failure(self, error: Exception) -> None:
        return None

    def committed(self, body: Json) -> None:
        if self._owner.reporting.is_heard:
            dispatcher = self._owner.dispatcher
            prompt, spend = dispatcher.redactor.clean(self._prompt), dispatcher.accounts.spend()
            self._owner.reporting.send(
                ReflectionFinished(prompt, body["text"], self._iteration, spend)
            )


def _appended(current: str, reply: str) -> str:
    """`current`, then what is new in `reply`: asked for an addition, models often send it all."""
    kept = current.rstrip()
    known = {line.strip() for line in kept.split("\n") if any(map(str.isalnum, line))}
    lines = reply.strip().removeprefix(kept.lstrip()).split("\n")
    new = "\n".join(line for line in lines if line.strip() not in known).strip()
    if not any(map(str.isalnum, new)):
        return current
    return spaced_like(current, f"{kept}\n\n{new}")


def _draft(reply: Reply | None, current: str, *, verbatim: bool) -> Draft:
    if reply is None:
        return Draft(current, "the reflection model could not be reached")
    if verbatim:
        return Draft(str(reply))
    try:
        text = proposed_text(reply, current)
    except UnusableReply as reason:
        return Draft(str(reply), str(reason))
    if echoes_prompt(text, current):
        return Draft(text, "it repeats the reflection prompt")
    return Draft(spaced_like(current, text))
