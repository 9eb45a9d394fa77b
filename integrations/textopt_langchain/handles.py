"""A text that the application reads from its config, for a prompt that cannot be found."""

from __future__ import annotations

from dataclasses import dataclass

from langchain_core.runnables import ensure_config

from textopt_core import SetupError, fill

HOW_TO_USE = """Read the text through a handle instead:

    from textopt_langchain import TextHandle

    SYSTEM = TextHandle("system", "The text that you use now.")
    ...  # and where the prompt is made: SystemMessage(SYSTEM())"""


@dataclass(frozen=True)
class TextHandle:
    """A named text. Calling it gives the one in the current `RunnableConfig`, else `default`.

    Call it while the runnable runs, not while you build it.
    """

    name: str
    default: str

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and isinstance(self.default, str)):
            raise SetupError(f"A TextHandle takes a name and a text, not {self!r}.")

    @property
    def key(self) -> str:
        """Its entry in `configurable`. The underscores keep it out of traces and checkpoints."""
        return f"__textopt_text_{self.name}"

    def __call__(self, **values: object) -> str:
        """The text, with each `{name}` that has a value filled in. Other braces stay."""
        return fill(ensure_config()["configurable"].get(self.key, self.default), **values)

    def __str__(self) -> str:
        return self()
