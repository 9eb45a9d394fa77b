"""Optimize a LangChain runnable, a LangGraph graph or an agent in place."""

from typing import TYPE_CHECKING, Any

from textopt_common.extras import needs_extra

with needs_extra("langchain"):
    from textopt_langchain.adapter import LangChainAdapter, Turns
    from textopt_langchain.chain import apply, texts
    from textopt_langchain.handles import TextHandle
    from textopt_langchain.models import as_text_model
    from textopt_langchain.optimize import aoptimize_runnable, optimize_runnable
    from textopt_langchain.result import RunnableResult
    from textopt_langchain.table import Texts

if TYPE_CHECKING:
    from textopt_langchain.middleware import TextMiddleware as TextMiddleware

__all__ = [
    "LangChainAdapter",
    "RunnableResult",
    "TextHandle",
    "Texts",
    "Turns",
    "aoptimize_runnable",
    "apply",
    "as_text_model",
    "optimize_runnable",
    "texts",
]


def __getattr__(name: str) -> Any:
    """`TextMiddleware` alone needs the `langchain` package, so it is imported on first use."""
    if name != "TextMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("agents"):
        from textopt_langchain.middleware import TextMiddleware
    return TextMiddleware
