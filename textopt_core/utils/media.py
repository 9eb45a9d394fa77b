"""Finds images, documents and other files in users' values, and puts short markers in their place.

A marker such as `[image 5d41402abc]` holds a hash of the file, so a file has the same marker in
every form and in every process. The marker of a linked file holds its URL.
"""

from __future__ import annotations

import base64
import hashlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

# How each format's first bytes look in base64.
_SIGNATURES = {
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
    "JVBERi0": "application/pdf",
}
# MIME and PEM encoders break the text into lines of 76 and 64 characters.
_BASE64 = r"(?:[A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{12})?\r?\n)*[A-Za-z0-9+/]+=*"
_EMBEDDED = re.compile(
    rf"data:(?P<type>[\w.+-]+/[\w.+-]+)(?:;[\w.=-]+)*;base64,(?P<data>{_BASE64})"
    rf"|(?<![\w+/])(?=(?:{'|'.join(_SIGNATURES)})[A-Za-z0-9+/]{{48}})(?P<bare>{_BASE64})"
)
_HINTS = (";base64,", *_SIGNATURES)
_URL = r"https?://[^\s\"\\\]]+"
_IMAGE_URL = re.compile(r"https?://[^\s?#]+\.(?:png|jpe?g|gif|webp)(?:[?#]\S*)?", re.IGNORECASE)
_MARKER = re.compile(rf"\[(?:image|PDF|audio|video|file) (?:[0-9a-f]{{10}}|{_URL})\]")
_MARKER_OR_URL = re.compile(f"{_MARKER.pattern}|{_URL}")

# The types of content blocks of OpenAI, Anthropic and LangChain, and the kind that each implies.
_BLOCK_KINDS = dict.fromkeys(("image", "image_url", "input_image"), "image")
_BLOCK_KINDS |= dict.fromkeys(("file", "input_file", "document", "media"), "file")
_BLOCK_KINDS |= {"audio": "audio", "input_audio": "audio", "video": "video"}
_INNER_FIELDS = ("source", "image_url", "file", "input_audio")
_DATA_FIELDS = ("base64", "data", "file_data")
_URL_FIELDS = ("url", "image_url", "file_url", "file_id")
_TYPE_FIELDS = ("mime_type", "media_type", "format")
_LINK_BLOCK_FIELDS = {"type", "id", "source_type", "detail", "extras", "metadata", "cache_control"}
_LINK_BLOCK_FIELDS |= {"filename", "index", *_URL_FIELDS, *_TYPE_FIELDS}


class Media(NamedTuple):
    """One file. `url` is a data URL, or a link to it."""

    kind: str
    url: str

    @property
    def is_link(self) -> bool:
        return not self.url.startswith("data:")

    @property
    def marker(self) -> str:
        if self.is_link:
            return f"[{self.kind} {self.url}]"
        data = self.url.partition(",")[2]
        return f"[{self.kind} {hashlib.sha256(data.encode()).hexdigest()[:10]}]"

    def block(self) -> dict[str, Any]:
        """The image or the PDF as a content block in OpenAI's form, which LiteLLM extends."""
        if self.kind == "image":
            return {"type": "image_url", "image_url": {"url": self.url}}
        if self.is_link:
            return {"type": "file", "file": {"file_id": self.url}}
        return {"type": "file", "file": {"file_data": self.url, "filename": "document.pdf"}}


class MediaFinder:
    """Replaces files with markers.

    Attributes:
        found: The images and PDFs that it has met, by the text that now stands for each.
    """

    def __init__(self) -> None:
        self.found: dict[str, Media] = {}

    def in_text(self, text: str) -> str:
        """Replace data URLs and bare base64. A text that is only an image's URL stays as it is."""
        if len(text) < 12:
            return text
        if text.startswith("http") and _IMAGE_URL.fullmatch(text):
            self.found[text] = Media("image", text)
        elif any(map(text.__contains__, _HINTS)):  # far faster than the pattern
            return _EMBEDDED.sub(lambda match: self._note(_embedded(match)), text)
        return text

    def in_bytes(self, data: bytes) -> str | None:
        """The marker, if the bytes are an image or a PDF."""
        if not _type_of(base64.b64encode(data[:18]).decode()):
            return None
        return self._note(_from_base64(base64.b64encode(data).decode(), ""))

    def in_block(self, block: Mapping[Any, Any]) -> str | None:
        """The marker, if the mapping is a content block that holds a file or links to one."""
        name = block.get("type")
        if not isinstance(name, str) or not (kind := _BLOCK_KINDS.get(name)):
            return None
        inner = next((v for n in _INNER_FIELDS if isinstance(v := block.get(n), Mapping)), block)
        data, url, mime_type = (
            next((v for name in names if isinstance(v := inner.get(name), str)), "")
            for names in (_DATA_FIELDS, _URL_FIELDS, _TYPE_FIELDS)
        )
        if match := _EMBEDDED.match(data or url):
            return self._note(_embedded(match))
        is_text = "text" in (inner.get("type"), inner.get("source_type"))
        if mime_type and not is_text and re.fullmatch(rf"{_BASE64}\s*", data):
            full_type = mime_type if "/" in mime_type else f"{kind}/{mime_type}"
            return self._note(_from_base64(data, full_type))
        # The user's own record of a file, with fields such as a name or a size, is no block.
        if re.fullmatch(_URL, url) and (inner is not block or block.keys() <= _LINK_BLOCK_FIELDS):
            is_pdf = name == "document" or "pdf" in mime_type or ".pdf" in url.lower()
            return self._note(Media("PDF" if kind == "file" and is_pdf else kind, url))
        return None

    def _note(self, media: Media) -> str:
        marker = media.marker
        if media.kind in ("image", "PDF"):
            self.found[marker] = media
        return marker


def has_markers(value: Any) -> bool:
    """Whether a text, or JSON data, has a marker in place of a file."""
    return bool(_MARKER.search(str(value)))


def media_names(text: str) -> list[str]:
    """The distinct markers and URLs in a text, which may be keys of `MediaFinder.found`."""
    return list(dict.fromkeys(_MARKER_OR_URL.findall(text)))


def content_blocks(text: str, media: Mapping[str, Media]) -> list[dict[str, Any]]:
    """The text, and then each file under the name that the text has for it."""
    blocks: list[dict[str, Any]] = [{"type": "text", "text": text}]
    for name, each in media.items():
        blocks += [{"type": "text", "text": f"\n\nAttached as {name}:"}, each.block()]
    return blocks


def _embedded(match: re.Match[str]) -> Media:
    return _from_base64(match["data"] or match["bare"], match["type"] or "")


def _from_base64(data: str, mime_type: str) -> Media:
    data = "".join(data.split())
    # Providers refuse an image whose declared type is not that of its bytes.
    mime_type = _type_of(data) or mime_type or "application/octet-stream"
    family = mime_type.partition("/")[0]
    kind = family if family in ("image", "audio", "video") else "file"
    return Media("PDF" if mime_type.endswith("/pdf") else kind, f"data:{mime_type};base64,{data}")


def _type_of(data: str) -> str | None:
    """The type of a file, going by the first characters of its base64."""
    if data.startswith("UklGR") and data[12:16] != "RUJQ":  # WAV and AVI start as WebP does
        return None
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
