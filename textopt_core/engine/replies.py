"""Finds the proposed text in a reflection model's reply."""

from __future__ import annotations

import re

from textopt_core.protocols.text_model import Reply

_THOUGHT = r"think|thinking|reasoning|thought"
_FENCE = re.compile(r"^[ \t]*(`{3,})[ \t]*([\w+-]*)[ \t]*$", re.MULTILINE)
_PROSE = {"", "text", "txt", "plaintext", "markdown", "md", "prompt", "instruction", "instructions"}
_NOUN = r"(?:instructions?|prompt|text|version|revision|message|template)"
_CHANGED = r"(?:new|revised|improved|updated|better|final|rewritten|refined|combined|simplified)"
_ANNOUNCES = re.compile(
    rf"\b{_CHANGED}\W+(?:\w+ )?{_NOUN}|\bhere(?: is|['\u2019]s| are)\b.{{0,30}}\b{_NOUN}"
    r"|^\W*(?:sure|certainly|okay|of course|here you go|here it is)\b",
    re.IGNORECASE,
)
_ABOUT_THE_PROMPT = re.compile(
    r"\b(?:instructions?|prompt|feedback|failures?|revis\w+|the assistant|the model|I|I'\w+)\b",
    re.I,
)
_LABEL = re.compile(rf"\A[#* ]*(?:{_CHANGED} )?(?:instruction|prompt)[* ]*:[* ]*\s*", re.IGNORECASE)
_WRAPPED = re.compile(
    rf"^<((?:{_CHANGED}_)?(?:instructions?|prompt)|blockquote)>(.*)</\1>", re.DOTALL | re.MULTILINE
)
_SIGN_OFF = re.compile(
    rf"\n\s*\n[*_ ]*(?:(?:This|The) {_CHANGED} {_NOUN}|This (?:revision|version) |I hope this"
    r"|Let me know if|(?:Key )?changes(?: made)?[*_]*:).*\Z",
    re.IGNORECASE | re.DOTALL,
)
_CUT_OFF = "the reply was cut off; raise the reflection model's token limit"


class UnusableReply(Exception):
    """The reply holds no whole proposal. The message is the reason."""


def proposed_text(reply: Reply, current: str) -> str:
    """The new text, without reasoning, chatter or its outer fence.

    Whatever `current` already holds is taken to be part of a prompt, not talk about one.
    """
    if reply.truncated:
        raise UnusableReply(_CUT_OFF)
    text = _without_reasoning(reply.replace("\r\n", "\n"), current).strip()
    fenced = _outer_fence(text, current)
    text = _without_chatter(text, current) if fenced is None else fenced
    if (wrapped := _WRAPPED.fullmatch(text.strip())) and f"<{wrapped[1]}>" not in current:
        text = wrapped[2]
    if not _LABEL.match(current):
        text = _LABEL.sub("", text.strip())
    if not text.strip():
        raise UnusableReply(
            "the reply was empty; the reflection model's token limit may be too low"
        )
    return text.strip()


def _without_reasoning(text: str, current: str) -> str:
    flags = re.IGNORECASE | re.DOTALL
    # Reasoning that opens the reply is the model's own, even if the prompt speaks of such tags.
    if opened := re.match(rf"\s*<({_THOUGHT})>", text, flags):
        if not (closed := re.search(f"</{opened[1]}>", text, flags)):
            raise UnusableReply(_CUT_OFF)
        return text[closed.end() :]
    if re.search(rf"</?({_THOUGHT})>", current, flags):
        return text
    text = re.sub(r"^[ \t]*<(think|thinking)>.*?</\1>", "", text, flags=flags | re.MULTILINE)
    if "<think>" in text and "</think>" not in text:
        raise UnusableReply(_CUT_OFF)
    # Some chat templates put the opening tag in the prompt, so that only the closing one shows.
    return text if "<think>" in text else text.rpartition("</think>")[2]


def _outer_fence(text: str, current: str) -> str | None:
    """The inside of the fence around the proposal; None if all fences are the proposal's own."""
    text = _fences_on_their_own_lines(text)
    fences = _unquoted_fences(text)
    if not fences:
        return None
    opener = _announced(text, fences, current) or fences[0]
    after = fences[fences.index(opener) + 1 :]
    if len(opener[1]) > 3:
        after = after[:1]
    if len(after) % 2 == 0:
        raise UnusableReply(_CUT_OFF)
    inside = text[opener.end() : after[-1].start()]
    before, outside = text[: opener.start()], text[: opener.start()] + text[after[-1].end() :]
    if _announced(text, [opener], current):
        return inside
    if opener[2].lower() not in _PROSE:
        return None if outside.strip() or current.lstrip().startswith("```") else inside
    if not before.strip():
        return inside
    known = set(re.findall(r"\w+", current.lower()))
    kept_inside, kept_outside = (
        len(known & set(re.findall(r"\w+", part.lower()))) for part in (inside, outside)
    )
    if kept_inside > kept_outside:
        return inside
    talks = any(word.lower() not in known for word in _ABOUT_THE_PROMPT.findall(before))
    return inside if talks and kept_outside < 0.8 * max(len(known), 1) else None


def _unquoted_fences(text: str) -> list[re.Match[str]]:
    """The fence lines, less those inside a longer fence, which are mere text."""
    fences, open_length = [], 0
    for fence in _FENCE.finditer(text):
        if (length := len(fence[1])) >= open_length:
            fences.append(fence)
            open_length = length if length > 3 and not open_length else 0
    return fences


def _fences_on_their_own_lines(text: str) -> str:
    """Mend an outer fence that shares a line with the text beside it."""
    if text.count("```") != 2 or len(_FENCE.findall(text)) == 2:
        return text
    before, inside, after = text.split("```")
    if after.strip() and "\n" not in inside:  # a code span in a sentence
        return text
    info, rest = re.fullmatch(r"([\w+-]*[ \t]*\n)?(.*)", inside, re.DOTALL).groups("\n")  # type: ignore[union-attr]
    return f"{before}\n```{info}{rest}\n```\n{after}"


def _announced(text: str, fences: list[re.Match[str]], current: str) -> re.Match[str] | None:
    """The first fence that follows a line like "Here is the revised prompt:"."""
    for fence in fences:
        line = text[max(0, fence.start() - 500) : fence.start()].rstrip().rpartition("\n")[2]
        opens = fence is fences[0] or fences.index(fence) % 2 == 0
        if opens and _ANNOUNCES.search(line) and line.strip() not in current:
            return fence
    return None


def _without_chatter(text: str, current: str) -> str:
    if (wrapped := _WRAPPED.search(text)) and f"<{wrapped[1]}>" not in current:
        lead_in = text[: wrapped.start()]
        if not lead_in.strip() or _ANNOUNCES.search(lead_in):
            return wrapped[2]
    lines = text.split("\n")
    for number, line in enumerate(lines[:8]):
        heads = line.rstrip("* ").endswith(":") or (number == 0 and len(line) < 60 and lines[1:])
        if heads and _ANNOUNCES.search(line) and line.strip() not in current:
            text = "\n".join(lines[number + 1 :]).strip()
            break
    sign_off = _SIGN_OFF.search(text)
    return (
        text[: sign_off.start()] if sign_off and sign_off[0].strip()[:20] not in current else text
    )
