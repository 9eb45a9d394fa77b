"""All uses of LangChain's and LangGraph's private names. Check this file first on an upgrade.

Classes are known by name, so that neither langgraph nor langchain has to be installed.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from types import FunctionType
from typing import Any, TypeVar

from langchain_core.runnables import Runnable
from pydantic import BaseModel

M = TypeVar("M", bound=BaseModel)

# Besides runnables, these hold parts of a graph in their attributes.
_HOLDERS = {"PregelNode", "StateGraph", "StateNodeSpec", "_TaskFunction", "AgentMiddleware"}

HIDDEN_TAG = "langsmith:hidden"  # LangGraph puts it on its own steps, such as `__start__`.
PARALLEL_STEPS = "steps__"
STRUCTURED_OUTPUT = "ls_structured_output_format"  # `with_structured_output` binds this argument.

# These stream without calling `generate` or `stream`. The oldest releases may lack them.
EVENT_STREAM_METHODS = ("_chat_model_stream_v3", "_achat_model_stream_v3")


def is_a(value: Any, *class_names: str) -> bool:
    return any(kind.__name__ in class_names for kind in type(value).__mro__)


def holds_parts(value: Any) -> bool:
    return issubclass(type(value), Runnable) or is_a(value, *_HOLDERS)


def is_cached(value: Any, attribute: str) -> bool:
    return isinstance(getattr(type(value), attribute, None), cached_property)


def drop_cached(copy: Any) -> None:
    """Remove cached properties, which would still describe, or run, the original."""
    for name in list(getattr(copy, "__dict__", ())):
        if is_cached(copy, name):
            del vars(copy)[name]


def copy_with(model: M, /, **fields: Any) -> M:
    copy = model.model_copy(update=fields)
    drop_cached(copy)
    return copy


def is_run_of(prompt: Any, serialized: Any) -> bool:
    """Whether a callback's `serialized` came from this very prompt, and not from a copy."""
    return serialized is not None and serialized is getattr(prompt, "__dict__", {}).get(
        "_serialized"
    )


def is_prebuilt_agent(graph: Any, node: str) -> bool:
    """Whether a node is the one in which `create_agent` or `create_react_agent` calls the model."""
    function = getattr(graph.nodes[node].bound, "func", None)
    makers = ("create_agent.<locals>", "create_react_agent.<locals>")
    return getattr(function, "__qualname__", "").startswith(makers)


def is_dynamic_prompt(holder: Any) -> bool:
    """Whether a function is the wrapper that `@dynamic_prompt` puts around the user's."""
    return type(holder) is FunctionType and holder.__qualname__.startswith("dynamic_prompt.")


def is_sync_only(value: Any) -> bool:
    """Whether a value is an agent's middleware that fails under `ainvoke`."""
    kinds = type(value).__mro__
    if not (base := next((kind for kind in kinds if kind.__name__ == "AgentMiddleware"), None)):
        return False
    own = {name for kind in kinds[: kinds.index(base)] for name in vars(kind)}
    return any(
        hook in own and f"a{hook}" not in own for hook in ("wrap_model_call", "wrap_tool_call")
    )


def output_schemas(value: Any) -> list[Any]:
    """The output schemas that a bound model or a part of a prebuilt agent holds."""
    if is_a(value, "RunnableBinding"):
        traced = value.kwargs.get(STRUCTURED_OUTPUT) or {}
        if traced.get("kwargs", {}).get("method") == "json_mode":  # the schema is not sent
            return []
        return list(filter(None, [value.kwargs.get("response_format"), traced.get("schema")]))
    if is_a(value, "ToolStrategy", "ProviderStrategy", "AutoStrategy"):
        return [value.schema]
    if is_a(value, "_ConfigurableModel"):
        queued = value._queued_declarative_operations
        return [args[0] for name, args, _ in queued if name == "with_structured_output" and args]
    if type(value) is FunctionType and value.__qualname__.startswith("create_react_agent."):
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))
        schema = cells["response_format"].cell_contents if "response_format" in cells else None
        return list(filter(None, [schema[1] if isinstance(schema, tuple) else schema]))
    return []


def context_in(config: Mapping[str, Any]) -> Any:
    """The `context` of the graph that a config belongs to, if any."""
    return getattr((config.get("configurable") or {}).get("__pregel_runtime"), "context", None)


def as_messages(model: Any, given: Any) -> list[Any]:
    """Any input of a chat model as messages."""
    return list(model._convert_input(given).to_messages())


def parallel_steps(step: Any) -> Mapping[str, Any]:
    return getattr(step, PARALLEL_STEPS) if is_a(step, "RunnableParallel") else {}


def ends_graph(graph: Any, node: str) -> bool:
    """Whether no other node can follow this one."""
    if (builder := getattr(graph, "builder", None)) is None or node not in builder.nodes:
        return False
    leads_on = any(source == node and target != "__end__" for source, target in builder.edges)
    joins = any(node in sources for sources, _ in builder.waiting_edges)
    return not (leads_on or joins or builder.branches.get(node) or builder.nodes[node].ends)


def input_keys(graph: Any) -> tuple[str, ...]:
    """The keys that a compiled `StateGraph` reads from its input. Empty if that is not known."""
    if not is_a(graph, "CompiledStateGraph"):
        return ()
    keys = graph.builder.schemas[graph.builder.input_schema]
    return () if "__root__" in keys else tuple(keys)


def wiring(step: Any) -> dict[str, Any]:
    """The nodes and edges of a graph, or the function of a wrapper. Neither is a pydantic model."""
    if is_a(step, "CompiledStateGraph"):
        builder = step.builder
        return {
            "nodes": {name: node.runnable for name, node in builder.nodes.items()},
            "edges": sorted(map(str, builder.edges | builder.waiting_edges)),
            "branches": {
                name: [(each.path, each.ends) for each in branches.values()]
                for name, branches in builder.branches.items()
            },
        }
    if is_a(step, "RunnableLambda", "RunnableCallable"):
        return {"function": getattr(step, "func", None) or step.afunc}
    return {}


def identify_model(model: Any) -> tuple[str, str | None, Mapping[str, Any]]:
    """A model's name, provider and settings."""
    # The same source as the metadata from which UsageHandler names a call.
    traced: dict[str, Any] = getattr(model, "_get_ls_params", dict)()
    name = traced.get("ls_model_name") or type(model).__name__
    return name, traced.get("ls_provider"), model._identifying_params
