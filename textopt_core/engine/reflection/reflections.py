"""Asks the reflection model, or a proposer that stands in for it."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from textopt_core.engine.calls.call import Call
from textopt_core.engine.calls.dispatcher import Dispatcher
from textopt_core.engine.money.pricing import CHARACTERS_A_TOKEN, Pricing
from textopt_core.engine.providers.failures import is_filtered
from textopt_core.engine.providers.tracing import untraced
from textopt_core.engine.providers.traffic import outages_raised
from textopt_core.engine.reflection.edits import Rewrite, diff_in, patched
from textopt_core.engine.reflection.evidence import (
    ANSWER,
    excerpt,
    fitting,
    render_examples,
    render_records,
    row_record,
)
from textopt_core.engine.reflection.personal_data import mask_for
from textopt_core.engine.reflection.prompts import (
    MAX_EVIDENCE,
    build_reflection_prompt,
    echoes_prompt,
    fenced,
)
from textopt_core.engine.reflection.replies import (
    UnusableReply,
    proposed_text,
    spaced_like,
    without_reasoning,
)
from textopt_core.engine.reporting.delivery import Reporting
from textopt_core.engine.task.options import SearchTask
from textopt_core.engine.task.plan import Plan, describe
from textopt_core.protocols.demos import Demo
from textopt_core.protocols.events import ReflectionFinished
from textopt_core.protocols.records import Candidate, Outcome, Row
from textopt_core.protocols.text_model import PromptBuilder, ReflectionRequest, Reply, as_reply
from textopt_core.protocols.usage import models_of
from textopt_core.utils.calling import as_async
from textopt_core.utils.json_values import Json, digest

_LEAST_EVIDENCE = 2_000
_OTHER_TEXTS = 6_000
# Under a cap on dollars, reading one prompt's evidence may take this share of the cap.
_SHARE_FOR_EVIDENCE = 0.05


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
        examples: Training rows to show with their reference answers, as many of the first as fit.
        expand: Is applied to the new text before it is checked, for example to fill in a marker.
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
    examples: Sequence[Row] = ()
    expand: Callable[[str], str] = str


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
    """A proposed text, or what there is of it and why it cannot be used.

    `text` has all of the seed's passages that the parent had. `rewrite` has the reply's changes
    to them.
    """

    text: str
    objection: str | None = None
    rewrite: Rewrite | None = None


class Reflections:
    """Each asking of a prompt is a new sample, journaled under the prompt and its number."""

    def __init__(
        self, plan: Plan[SearchTask], dispatcher: Dispatcher, reporting: Reporting
    ) -> None:
        self.dispatcher, self.reporting = dispatcher, reporting
        self._task, self._components = plan.task, plan.components
        # A resume with another model, or a higher token limit, must not replay the old replies.
        self._model = describe(models_of(plan.task.reflect))
        self._samples: Counter[str] = Counter()
        self.mask = mask_for(plan)
        self._most_evidence = sys.maxsize
        price = Pricing(plan.task.prices).input_token(models_of(plan.task.writer))
        if price and (cap := plan.task.max_cost_usd):
            tokens = _SHARE_FOR_EVIDENCE * cap / price
            self._most_evidence = int(min(tokens * CHARACTERS_A_TOKEN, sys.maxsize))

    async def ask(self, prompts: Sequence[str], iteration: int) -> list[Reply | None]:
        """The model's replies; None for a call that was lost."""
        bodies = await self._run([self._call(self._task.reflect, p, p, iteration) for p in prompts])
        self.dispatcher.require_success("reflection")
        return list(map(_reply, bodies))

    async def draft(self, revisions: Sequence[Revision], iteration: int) -> list[Draft]:
        """If the model refuses a long prompt, it is asked again with half of the evidence."""
        drafts: dict[int, Draft] = {}
        while waiting := {n: each for n, each in enumerate(revisions) if n not in drafts}:
            requests = {n: self._request(revision) for n, revision in waiting.items()}
            calls = [self._revision_call(waiting[n], requests[n], iteration) for n in waiting]
            for n, call, body in zip(waiting, calls, await self._run(calls), strict=True):
                if call.may_be_too_long and body.get("refused"):
                    size = min(_evidence_size(requests[n]), waiting[n].max_characters)
                    self._most_evidence = min(self._most_evidence, size // 2)
                else:
                    drafts[n] = self._draft(_reply(body), waiting[n], requests[n])
        self.dispatcher.require_success("reflection")
        return [drafts[n] for n in range(len(revisions))]

    def finished(self, revision: Revision, text: str) -> str:
        """A proposed text without personal data, in the form that its component needs."""
        text = self.mask(revision.expand(text))
        spaced = spaced_like(revision.parent.texts[revision.component], text)
        return self._components[revision.component].repair(spaced)

    def _draft(self, reply: Reply | None, revision: Revision, request: ReflectionRequest) -> Draft:
        current, component = request.text, self._components[request.component]
        if reply is None:
            return Draft(current, "the reflection model could not be reached")
        if self._task.adapter.propose:
            return Draft(component.repair(self.mask(str(reply))))
        try:
            text = _new_text(reply, current)
        except UnusableReply as reason:
            return Draft(str(reply), str(reason))
        if echoes_prompt(text, current):
            return Draft(text, "it repeats the reflection prompt")
        rewrite = Rewrite(current, text, request.seed_text)
        if revision.append:
            return Draft(self.finished(revision, _appended(current, rewrite.text())))
        written = self.finished(revision, text)
        if not rewrite.is_partial and (objection := component.objection(written)):
            return Draft(written, objection)
        return Draft(self.finished(revision, rewrite.text()), None, rewrite)

    def _request(self, revision: Revision) -> ReflectionRequest:
        name, task = revision.component, self._task
        rows = [*revision.examples, *(outcome.row for outcome in revision.outcomes)]
        if any(row.split != "training" for row in rows):
            raise ValueError("Reflection may read training rows only.")
        found = (task.adapter.evidence(name, outcome) for outcome in revision.outcomes)
        records = tuple(filter(None, found))[: revision.max_records]
        most = room = min(revision.max_characters, max(self._most_evidence, _LEAST_EVIDENCE))
        rejected = []
        for text in revision.rejected:
            if len(text) <= room - most // 2:
                rejected.append(text)
                room -= len(text)
        labelled = [r for row in revision.examples if ANSWER in (r := row_record(task, row))]
        for_runs = room // 2 if labelled else room
        evidence = render_records(fitting(records, for_runs), for_runs)
        room -= len(evidence)
        seed, cap = task.seed_candidate[name], task.length_cap(name)
        return ReflectionRequest(
            name,
            revision.parent.texts[name],
            records,
            evidence,
            tuple(rejected),
            self._components[name].variables,
            cap,
            task.guidance,
            render_examples(fitting(labelled, room), room),
            self._system(revision, min(_OTHER_TEXTS, most // 4)),
            # A cap below the seed's length is the user's own request to cut it.
            "" if cap is not None and len(seed) > cap else seed,
        )

    def _system(self, revision: Revision, room: int) -> str:
        """The models that the revised text is for, and the texts that it must work with."""
        parts = []
        if models := dict.fromkeys(model.name for model in self._task.adapter.models or ()):
            parts.append(f"The application and its metric run on: {', '.join(models)}.")
        others = {
            name: text
            for name, text in revision.parent.texts.items()
            if name != revision.component and text.strip() and not self._components[name].demos
        }
        if others:
            parts.append("The application also uses these texts, which you are not revising now.")
            for name, text in others.items():
                parts.append(f"{name}:\n{fenced(excerpt(text, max(80, room // len(others))))}")
        return "\n".join(parts)

    def _revision_call(
        self, revision: Revision, request: ReflectionRequest, iteration: int
    ) -> Call:
        proposer = self._task.adapter.propose
        prompt = ((request.records and self._task.prompt_builder) or revision.builder)(request)
        argument = request if proposer else prompt
        call = self._call(proposer or self._task.reflect, argument, prompt, iteration)
        call.may_be_too_long = not proposer and _evidence_size(request) > _LEAST_EVIDENCE
        return call

    def _call(
        self, model: Callable[[Any], Any], argument: Any, prompt: str, iteration: int
    ) -> Call:
        name = digest([self._model, prompt])
        self._samples[name] += 1
        key = f"{name} {self._samples[name]}"
        return _ReflectionCall(self, key, lambda: as_async(model)(argument), prompt, iteration)

    async def _run(self, calls: list[Call]) -> list[Json]:
        budget = self.dispatcher.budget
        before = budget.seconds, self.dispatcher.journal.totals.calls["reflection"]
        bodies = await self.dispatcher.run(calls)
        budget.note_reflections(*before)
        return bodies


class _ReflectionCall(Call):
    kind = "reflection"

    def __init__(
        self, owner: Reflections, key: str, ask: Callable[[], Any], prompt: str, iteration: int
    ) -> None:
        self.key, self._owner, self._ask = key, owner, ask
        self._prompt, self._iteration, self.inputs = prompt, iteration, prompt

    async def perform(self) -> Json:
        with untraced(), outages_raised():
            reply = as_reply(await self._ask())
        endings = [call.unfinished for call in self.meter if call.observed]
        is_cut = reply.truncated or any(endings[-1:])
        return {"text": reply.encode(errors="replace").decode(), "truncated": is_cut}

    def failure(self, error: Exception) -> Json:
        is_refused = is_filtered(error) and not self.may_be_too_long
        return {"text": "", "truncated": False} if is_refused else None

    def committed(self, body: Json) -> None:
        if self._owner.reporting.is_heard:
            dispatcher = self._owner.dispatcher
            prompt, spend = dispatcher.redactor.clean(self._prompt), dispatcher.budget.spend()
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
    return f"{kept}\n\n{new}"


def _evidence_size(request: ReflectionRequest) -> int:
    return len(request.evidence) + len(request.examples)


def _reply(body: Json) -> Reply | None:
    return Reply(body["text"], truncated=body["truncated"]) if "text" in body else None


def _new_text(reply: Reply, current: str) -> str:
    """The text in a reply, or the result of applying the diff in it."""
    if reply.truncated or not (diff := diff_in(without_reasoning(reply, current), current)):
        return proposed_text(reply, current)
    if (text := patched(current, diff)) is None:
        raise UnusableReply("its diff removes a line that the text does not have")
    return text
