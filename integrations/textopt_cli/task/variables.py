"""Which template language a prompt file has, and which column fills each of its variables."""

from __future__ import annotations

import re
from types import SimpleNamespace

from textopt_cli.data.names import snake_case
from textopt_cli.data.nested import matching
from textopt_cli.prompts.document import Language, Message
from textopt_cli.prompts.file_template import FileTemplate
from textopt_cli.prompts.languages import TAG, tagged_language
from textopt_cli.prompts.reading import PromptFile
from textopt_cli.task.rows import Rows, columns_of, input_columns, named_inputs
from textopt_core import SetupError
from textopt_core.integration import quoted

# {name}, also inside the braces of JSON, but not {{name}}.
_VARIABLE = re.compile(r"(?<!\{)\{([^\W\d]\w*)\}|(?<=\{)\{([^\W\d]\w*)\}(?!\})")
_BRACED = re.compile(r"\{+([\w .\-]+)\}+")


def language_of(file: PromptFile, options: SimpleNamespace, rows: Rows) -> Language:
    """Infer the template language of a file that does not declare one.

    An unknown `{{word}}` is plain text if the file has a `{column}`, or if --input is given.
    """
    text = "\n".join(each.source for each in file.document.messages if not each.language)
    tags, named = TAG.findall(text), named_inputs(options)
    is_filled = matching(tags, named) or columns_of(filter(None, tags), options, rows)
    placed = matching(_braced(text), named) if named else columns_of(_braced(text), options, rows)
    if is_filled and placed:
        raise SetupError(
            f"{file.path} has both {{{next(iter(placed))}}} and {{{{{next(iter(is_filled))}}}}}. "
            "Write all its variables in one of these ways."
        )
    has_blocks = "" in tags
    is_template = is_filled or (tags and not placed and (has_blocks or not named))
    return tagged_language(text) if is_template else "columns"


def inputs_of(
    file: PromptFile, messages: list[Message], options: SimpleNamespace, rows: Rows
) -> dict[str, str]:
    """The column of each variable: those that --input names, or the prompt, or the only one."""
    named, columns = named_inputs(options), input_columns(options, rows)
    plain = "\n".join(each.source for each in messages if each.language == "columns")
    declared = [name for each in messages for name in FileTemplate(file, each).names]
    variables = list(dict.fromkeys([*_braced(plain), *declared]))
    for found in _BRACED.finditer(plain):
        name = found[1]
        is_column = matching([name], named) if named else columns_of([name], options, rows)
        if is_column and name not in variables:
            short = _variable(name.rpartition(".")[2])
            raise SetupError(f"In {file.path}, write {found[0]} as {{{short}}}.")
    spelled = {given: name for name, given in matching(variables, named).items()}
    inputs = {spelled.get(name, _variable(name)): column for name, column in named.items()}
    left = [name for name in (declared if named else variables) if name not in inputs]
    inputs |= columns_of(left, options, rows)
    defaults = {name for each in messages for name in each.defaults}
    unknown = [name for name in left if name not in inputs and name not in defaults]
    # A template's name may be optional, or a field in a section. Filling each row will tell.
    if unknown and (plain or not inputs):
        tag = f"{{{unknown[0]}}}" if plain else f"the variable {unknown[0]!r}"
        raise SetupError(
            f"{file.path} has {tag}, but the input columns are {quoted(columns, 12)}. Use "
            f"--input {unknown[0]}=COLUMN; or, if it is plain text, name the inputs with --input."
        )
    if not inputs and len(columns) != 1:
        raise SetupError(
            f"Which of the columns {quoted(columns, 12)} does the model get? Name it with "
            f"--input COLUMN, or write {{column}} in {file.path}."
        )
    return inputs or {_variable(columns[0].rpartition(".")[2]): columns[0]}


def _braced(text: str) -> list[str]:
    return ["".join(each) for each in _VARIABLE.findall(text)]


def _variable(column: str) -> str:
    name = re.sub(r"\W", "_", snake_case(column))
    return name if name.isidentifier() else f"column_{name}"
