"""Finds the proposed text in a reflection model's reply."""

from __future__ import annotations

import re

from textopt_core.engine.reflection.edits import diff_in, patched
from textopt_core.protocols.text_model import Reply
from textopt_core.utils.reasoning import without_reasoning

_REASONING_TAG = re.compile(r"</?(think|thinking|reasoning|thought)>", re.IGNORECASE)
_OPENING_REASONING = re.compile(
    rf"\s*(?=<\w){_REASONING_TAG.pattern}.*?(</\1>|\Z)", re.I | re.DOTALL
)
_FENCE = re.compile(r"^[ \t]*(`{3,})[ \t]*([\w+-]*)[ \t]*$", re.MULTILINE)
_PROSE = {"", "text", "txt", "plaintext", "markdown", "md", "prompt", "instruction", "instructions"}
_NOUN = r"(?:instructions?|prompt|text|version|revision|message|template)"
_CHANGED = r"(?:new|revised|improved|updated|better|final|rewritten|refined|combined|simplified)"
_ANNOUNCES = re.compile(
    rf"\b{_CHANGED}\W+(?:\w+ )?{_NOUN}|\bhere(?: is|['\u2019]s| are)\b.{{0,30}}\b{_NOUN}"
    r"|^\W*(?:sure|certainly|okay|of course|here you go|here it is)\b",
    re.IGNORECASE,
)
_NAMES_A_REVISION = re.compile(rf"{_CHANGED}\W+(?:\w+ )?(?:instruction|prompt|version)", re.I)
_ABOUT_THE_PROMPT = re.compile(
    r"\b(?:instructions?|prompt|feedback|failures?|revis\w+|the assistant|the model|I|I'\w+)\b",
    re.I,
)
_LABEL = re.compile(rf"\A[#* ]*(?:{_CHANGED} )?(?:instruction|prompt)[* ]*:[* ]*\s*", re.IGNORECASE)
_WRAPPED = re.compile(
    rf"^<((?:{_CHANGED}_)?(?:instructions?|prompt)|blockquote)>(.*)</\1>", re.DOTALL | re.MULTILINE
)
_QUOTED = re.compile(r'(~~~|""")(?:(?<=~)\w*\n)?((?:(?!\1).)*)\1', re.DOTALL)
_SIGN_OFF = re.compile(
    rf"\n[ \t]*\n[*_ ]*(?:(?:This|The) {_CHANGED} {_NOUN}|This (?:revision|version) |I hope this"
    r"|Let me know if|(?:Key )?changes(?: made)?[*_]*:).*\Z",
    re.IGNORECASE | re.DOTALL,
)
_CUT_OFF = "the reply was cut off; raise the reflection model's token limit"


class UnusableReply(Exception):
    """The reply holds no whole proposal. The message is the reason."""


def new_text(reply: Reply, current: str) -> str:
    """The text that a reply proposes, or the result of applying the diff that it holds."""
    if reply.truncated or not (diff := diff_in(_answer(reply, current), current)):
        return proposed_text(reply, current)
    if (text := patched(current, diff)) is None:
        raise UnusableReply("its diff removes a line that the text does not have")
    return text


def proposed_text(reply: Reply, current: str) -> str:
    """The new text, without reasoning, chatter or its outer fence.

    Wording that `current` already has is taken to be part of the prompt, and is never removed.
    """
    if reply.truncated:
        raise UnusableReply(_CUT_OFF)
    text = _answer(reply, current).strip()
    if _is_bare(text, current):
        text = _without_sign_off(text, current)
    elif (fenced := _outer_fence(text, current)) is not None:
        text = fenced
    else:
        text = _without_chatter(text, current)
    if (wrapped := _WRAPPED.fullmatch(text.strip())) and f"<{wrapped[1]}>" not in current:
        text = wrapped[2]
    if (quoted := _QUOTED.fullmatch(text.strip())) and quoted[1] not in current:
        text = quoted[2]
    if not _LABEL.match(current):
        text = _LABEL.sub("", text.strip())
    if not text.strip():
        raise UnusableReply(
            "the reply was empty; the reflection model's token limit may be too low"
        )
    return text.strip()


def spaced_like(current: str, text: str) -> str:
    """`text` with the line ends of `current`, and the space around it.

    The application may rely on that space when it joins the text to others.
    """
    if 2 * current.count("\r\n") > current.count("\n"):
        text = re.sub(r"\r?\n", "\r\n", text)
    before, _, after = current.partition(current.strip()) if current.strip() else ("", "", "")
    return before + text.strip() + after


def _answer(reply: str, current: str) -> str:
    """The reply without the model's reasoning, and with plain line ends."""
    text = reply.replace("\r\n", "\n")
    if opening := _OPENING_REASONING.match(text):
        return text[opening.end() :]
    if _REASONING_TAG.search(current):  # any other tags are then part of the proposed prompt
        return text
    if "<think>" in text and "</think>" not in text:
        raise UnusableReply(_CUT_OFF)
    return str(without_reasoning(text))


def _is_bare(text: str, current: str) -> bool:
    """Whether the reply starts as `current` does, and so has no lead-in and no outer fence."""
    first, *rest = current.strip().splitlines() or [""]
    opening = "\n".join([first, *rest[: first.startswith("```")]])
    return (
        bool(opening)
        and text.startswith(opening)
        and _has_odd_fences(text) == _has_odd_fences(current)
        and all(mention in current for mention in _NAMES_A_REVISION.findall(text))
    )


def _has_odd_fences(text: str) -> bool:
    """Whether a block is left open, or has a fence that is written in some other way."""
    return len(_FENCE.findall(text.replace("\r", ""))) % 2 == 1


def _outer_fence(text: str, current: str) -> str | None:
    """The inside of the fence around the proposal; None if all fences are the proposal's own."""
    text = _fences_on_their_own_lines(text)
    if not (fences := _unquoted_fences(text)):
        return None
    announced = _announced(text, fences, current)
    opener, *after = fences[fences.index(announced) if announced else 0 :]
    if len(opener[1]) > 3:
        after = after[:1]
    if len(after) % 2 == 0 and not _has_odd_fences(current):
        raise UnusableReply(_CUT_OFF)
    if not after:
        return None
    known = _words(current)
    if blocks := _separate_blocks(text, [opener, *after]):
        return blocks[0] if announced else max(blocks[::-1], key=lambda b: len(known & _words(b)))
    inside = text[opener.end() : after[-1].start()]
    before, outside = text[: opener.start()], text[: opener.start()] + text[after[-1].end() :]
    if announced:
        return inside
    kept_inside, kept_outside = (len(known & _words(part)) for part in (inside, outside))
    if opener[2].lower() not in _PROSE:
        if kept_inside > kept_outside and opener[0].strip() not in current:
            return inside
        return None if outside.strip() or current.lstrip().startswith("```") else inside
    if not before.strip() or kept_inside > kept_outside:
        return inside
    # Commentary in another language is recognized only by being shorter than the proposal.
    is_commentary = any(
        word.lower() not in known for word in _ABOUT_THE_PROMPT.findall(before)
    ) or (len(outside) < len(inside) and "```" not in current)
    return inside if is_commentary and kept_outside < 0.8 * max(len(known), 1) else None


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _line_before(text: str, fence: re.Match[str]) -> str:
    return text[max(0, fence.start() - 500) : fence.start()].rstrip().rpartition("\n")[2]


def _separate_blocks(text: str, fences: list[re.Match[str]]) -> list[str]:
    """The blocks, if the fences plainly mark several in a row and not one inside another."""
    opens = [bool(fence[2]) or _line_before(text, fence).endswith(":") for fence in fences]
    if len(fences) < 4 or len(fences) % 2 or any(opens[1::2]) or not all(opens[2::2]):
        return []
    return [text[a.end() : b.start()] for a, b in zip(fences[::2], fences[1::2], strict=True)]


def _unquoted_fences(text: str) -> list[re.Match[str]]:
    """The fence lines, apart from those inside a longer fence, which are part of the text."""
    fences, open_length = [], 0
    for fence in _FENCE.finditer(text):
        if (length := len(fence[1])) >= open_length:
            fences.append(fence)
            open_length = length if length > 3 and not open_length else 0
    return fences


def _fences_on_their_own_lines(text: str) -> str:
    """Add line breaks around an outer fence that shares a line with other text."""
    if text.count("```") != 2 or len(_FENCE.findall(text)) == 2:
        return text
    before, inside, after = text.split("```")
    if after.strip() and "\n" not in inside:  # a code span in a sentence
        return text
    line_break = "" if re.match(r"[\w+-]*[ \t]*\n", inside) else "\n"
    return f"{before}\n```{line_break}{inside}\n```\n{after}"


def _announced(text: str, fences: list[re.Match[str]], current: str) -> re.Match[str] | None:
    """The first fence that follows a line like "Here is the revised prompt:"."""
    for fence in fences[::2]:
        line = _line_before(text, fence).strip()
        # A later fence may just as well close an example that ends in "Sure, here it is."
        is_heading = fence is fences[0] or line.endswith((":", "*")) or line.startswith("#")
        if is_heading and _ANNOUNCES.search(line) and line not in current:
            return fence
    return None


def _without_chatter(text: str, current: str) -> str:
    if (wrapped := _WRAPPED.search(text)) and f"<{wrapped[1]}>" not in current:
        lead_in = text[: wrapped.start()]
        if not lead_in.strip() or _ANNOUNCES.search(lead_in):
            return wrapped[2]
    lines = text.split("\n")
    for number, line in enumerate(lines[:8]):
        is_heading = line.rstrip("* ").endswith(":") or (
            number == 0 and len(line) < 60 and lines[1:]
        )
        if is_heading and _ANNOUNCES.search(line) and line.strip() not in current:
            text = "\n".join(lines[number + 1 :]).strip()
            break
    return _without_sign_off(text, current)


def _without_sign_off(text: str, current: str) -> str:
    sign_off = _SIGN_OFF.search(text)
    return (
        text[: sign_off.start()] if sign_off and sign_off[0].strip()[:20] not in current else text
    )
