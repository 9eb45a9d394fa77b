"""The places in a runnable that hold texts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool

from textopt_common.templates import Template
from textopt_core import SetupError
from textopt_core.integration import placeholders
from textopt_langchain import naming
from textopt_langchain.dialects import Verbatim, guess_template
from textopt_langchain.handles import TextHandle
from textopt_langchain.prompts import Editable, is_prompt, read_prompt
from textopt_langchain.walk import Hop, Walk


@dataclass(eq=False)
class Site:
    """One prompt, or one plain text with all the places that hold it.

    Attributes:
        names: The component's name for each role within the site, such as "system" or "demos".
        templates: The wording of each role but the demos.
        editable: The prompt or system message, if it is one.
        places: Where a tool description or a constant is held.
        node: The graph node that uses it.
        first: It is given the runnable's own input.
        final: No other prompt runs after it or beside it.
    """

    kind: Literal["prompt", "tool", "constant", "handle"]
    names: dict[str, str]
    templates: Mapping[str, Template]
    editable: Editable | None = None
    places: list[Hop] = field(default_factory=list)
    handle: TextHandle | None = None
    node: str | None = None
    first: bool = False
    final: bool = False

    @property
    def texts(self) -> dict[str, str]:
        """The current text of each role."""
        if self.editable:
            return self.editable.texts
        return {role: template.text for role, template in self.templates.items()}

    @property
    def objects(self) -> list[Any]:
        """What must be replaced for a new text to take effect."""
        return [self.editable.prompt] if self.editable else [hop.parent for hop in self.places]

    def own(self, texts: Mapping[str, str]) -> dict[str, str]:
        """Its share of a candidate, by role."""
        return {role: texts[name] for role, name in self.names.items() if name in texts}


def find_sites(walk: Walk, constants: Collection[str], handles: Iterable[TextHandle]) -> list[Site]:
    """Handles come first, so that they keep their own names."""
    handled = list(_handles(walk, handles))
    taken = {site.names[""] for site in handled}
    tools = [site for site in _tools(walk) if site.names[""] not in taken]
    return [*handled, *_constants(walk, constants), *_prompts(walk), *tools]


def _prompts(walk: Walk) -> Iterator[Site]:
    prompts = [node for node in walk if is_prompt(node.value)]
    read = ((n, read_prompt(n.value, demos=naming.takes_demos(n.value, n.path))) for n in prompts)
    found = [(node, editable) for node, editable in read if editable.texts]
    labels = naming.labels([node for node, _ in found])
    for label, (node, editable) in zip(labels, found, strict=True):
        prefix = f"{label}." if len(found) > 1 else ""
        yield Site(
            "prompt",
            {role: prefix + role for role in editable.texts},
            editable.templates,
            editable,
            node=next((name for _, name in reversed(naming.graph_nodes(node.path))), None),
            first=naming.is_first(node.path),
            final=naming.is_final(node.path, [each.path for each in prompts]),
        )


def _tools(walk: Walk) -> Iterator[Site]:
    """A tool is held as an object by the node that runs it, and as a schema by a bound model."""
    places = defaultdict(list)
    for node in walk.of_type(BaseTool):
        places[node.value.name, node.value.description].append(Hop(node.value, "description"))
    for node in walk.of_type(RunnableBinding):
        for tool in node.value.kwargs.get("tools") or ():
            schema = tool.get("function", tool) if isinstance(tool, dict) else {}
            if "name" in schema and "description" in schema:
                places[schema["name"], schema["description"]].append(Hop(schema, "description"))
    for (name, text), hops in places.items():
        if text:
            yield Site("tool", {"": f"tool.{name}"}, {"": Verbatim(text)}, places=hops)


def _constants(walk: Walk, names: Collection[str]) -> Iterator[Site]:
    for name in names:
        places = defaultdict(list)
        for node in walk:
            for key, part in node.parts.items():
                if type(part) is str and (hop := Hop(node.value, key)).name == name:
                    places[part].append(hop)
        if not places:
            raise SetupError(
                f"constants names {name!r}, but no code of the runnable reads a string by that "
                "name. If it went into a prompt when the runnable was built, that prompt is "
                "already among texts(runnable)."
            )
        for text, hops in places.items():
            yield Site("constant", {"": name}, {"": guess_template(text)}, places=hops)


def _handles(walk: Walk, given: Iterable[TextHandle]) -> Iterator[Site]:
    by_name: dict[str, TextHandle] = {}
    for handle in (*given, *(node.value for node in walk.of_type(TextHandle))):
        if by_name.setdefault(handle.name, handle) != handle:
            raise SetupError(f"Two handles with different texts are named {handle.name!r}.")
    configured = (getattr(walk.root, "config", None) or {}).get("configurable", {})
    for name, handle in by_name.items():
        text = configured.get(handle.key, handle.default)
        template = Verbatim(text, placeholders(handle.default))
        yield Site("handle", {"": name}, {"": template}, handle=handle)
