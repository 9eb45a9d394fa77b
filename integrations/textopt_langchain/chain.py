"""A whole runnable as named texts, and its copy with other texts."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar, Unpack

from langchain_core.runnables import Runnable

from textopt_common import chat
from textopt_common.optimizing import given_texts
from textopt_common.templates import Template
from textopt_core import Component, Result, SetupError
from textopt_core.integration import check_names
from textopt_langchain.handles import HOW_TO_USE
from textopt_langchain.options import Choice, Finding, check_options
from textopt_langchain.result import RunnableResult
from textopt_langchain.sites import Site, find_sites
from textopt_langchain.table import Texts
from textopt_langchain.walk import Changes, Walk

R = TypeVar("R", bound=Runnable[Any, Any])


class EditableChain:
    """The texts of a runnable.

    Attributes:
        texts: All that were found.
        chosen: Those to optimize.
    """

    def __init__(self, runnable: Runnable[Any, Any], **options: Unpack[Choice]) -> None:
        if not isinstance(runnable, Runnable):
            advice = " Call its compile() first." if hasattr(runnable, "compile") else ""
            kind = type(runnable).__name__
            raise SetupError(f"Expected a LangChain Runnable, not {kind}.{advice}")
        check_options(options)
        self.walk = Walk(runnable, copy_objects=options.get("copy_objects", False))
        self.sites = find_sites(self.walk, options.get("constants", ()), options.get("handles", ()))
        self._options = options
        self._name(options.get("rename", {}))
        self._site_of = {name: site for site in self.sites for name in site.names.values()}
        self.texts = {n: s.texts[role] for s in self.sites for role, n in s.names.items()}
        check_names(options.get("frozen_sections", ()), self.texts, "text")
        check_names(options.get("components", ()), self.texts, "text")
        self.chosen = {name: text for name, text in self.texts.items() if self._is_chosen(name)}
        self.components = {
            name: self._component(site, role)
            for site in self.sites
            for role, name in site.names.items()
        }

    def table(self, texts: Mapping[str, str]) -> Texts:
        """Some texts, in the form that prints and saves."""
        finding = {k: v for k, v in self._options.items() if k in Finding.__annotations__}
        kinds = {
            n: "demos" if self.components[n].demos else s.kind for n, s in self._site_of.items()
        }
        return Texts(texts, finding, kinds, self.texts)

    def check(self, texts: Mapping[str, str]) -> None:
        for name, text in given_texts(texts, self.texts).items():
            if text != self.texts[name]:
                self.require_rebuildable(name)
                if reason := self.components[name].objection(text):
                    raise SetupError(f"The text for {name!r} cannot be used: {reason}.")

    def require_rebuildable(self, name: str) -> None:
        if reason := self.walk.obstacle(self._site_of[name].objects):
            allow = "" if "()" in reason else " Pass copy_objects=True to accept that."
            raise SetupError(
                f"{name!r} cannot be changed safely: {reason}, so a copy would drift from the "
                f"original.{allow} Leave it out with frozen= or components=. Or: {HOW_TO_USE}"
            )

    def changes(self, texts: Mapping[str, str]) -> Changes:
        changes = Changes()
        for site in self.sites:
            if changed := {r: t for r, t in site.own(texts).items() if t != site.texts[r]}:
                if site.editable:
                    changes.swaps[id(site.editable.prompt)] = site.editable.with_texts(changed)
                for place in site.places:
                    changes.edit(place, site.templates[""].escape(changed[""]))
        return changes

    def configure(self, runnable: Any, texts: Mapping[str, str]) -> Any:
        """The runnable with the texts of its handles."""
        handled = ((self._site_of[n].handle, t) for n, t in texts.items() if t != self.texts[n])
        values = {handle.key: text for handle, text in handled if handle}
        return runnable.with_config(configurable=values) if values else runnable

    def build(self, texts: Mapping[str, str]) -> Any:
        self.check(texts)
        return self.configure(self.walk.rebuild(self.changes(texts)), texts)

    def _is_chosen(self, name: str) -> bool:
        if name in self._options.get("components", ()):
            return True
        if self._site_of[name].kind == "tool":
            return self._options.get("tools", False)
        return "components" not in self._options

    def _name(self, rename: Mapping[str, str]) -> None:
        roles = [(site, role) for site in self.sites for role in site.names]
        found = chat.numbered(site.names[role] for site, role in roles)
        check_names(rename, found, "text")
        names = [rename.get(name, name) for name in found]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise SetupError(f"Two texts would be named {twice!r}.")
        for (site, role), name in zip(roles, names, strict=True):
            site.names[role] = name

    def _component(self, site: Site, role: str) -> Component:
        name = site.names[role]
        given = self._options.get("frozen_sections", {}).get(name, ())
        sections = (given,) if isinstance(given, str) else tuple(given)
        if missing := [section for section in sections if section not in self.texts[name]]:
            raise SetupError(f"frozen_sections: {name!r} does not contain {missing[0]!r}.")
        if (template := site.templates.get(role)) is None:
            return Component(demos=True, final=site.final)
        check = partial(_objection, template, sections)
        return Component((*template.tags, *sections), check, final=site.final)


def texts(runnable: Runnable[Any, Any], **options: Unpack[Choice]) -> Texts:
    """The texts in a runnable that would be optimized, by name, without their template escapes.

    It is a dict that prints as a table. An empty text is a place for few-shot examples.

    Args:
        runnable: A chain, a compiled graph or an agent.
        components: Only these. By default, all but tool descriptions.
        tools: Tool descriptions too.
        frozen_sections: For some components, the passages that every revision must keep.
        constants: The names of plain strings that the runnable's code reads.
        handles: Handles that are used where they cannot be found, as in a cached factory.
        rename: A new name for each of some components. All other options use the new names.
        copy_objects: Copy your objects that hold a prompt even if their attributes change.
    """
    chain = EditableChain(runnable, **options)
    return chain.table(chain.chosen)


def apply(
    runnable: R,
    texts: Result | Mapping[str, str] | str | os.PathLike[str],
    **options: Unpack[Finding],
) -> R:
    """A copy of a runnable with some or all of its texts replaced. The original is not changed.

    Args:
        runnable: A chain, a compiled graph or an agent.
        texts: A result, texts by name, or the path of a JSON or YAML file that holds them.
        options: The run's `constants`, `handles`, `rename` and `copy_objects`. The result of
            `optimize_runnable` and the file that it saves remember them.
    """
    if isinstance(texts, str | os.PathLike):
        texts = Texts.load(texts)
    elif isinstance(texts, RunnableResult):
        texts = texts.texts
    remembered = texts.finding if isinstance(texts, Texts) else {}
    chain = EditableChain(runnable, **{**remembered, **options})
    copy: R = chain.build(given_texts(texts, chain.texts))
    return copy


def _objection(template: Template, sections: Sequence[str], text: str) -> str | None:
    if lost := [section for section in sections if section not in text]:
        return f"it changes the frozen section {lost[0][:40]!r}"
    return template.check(text)
