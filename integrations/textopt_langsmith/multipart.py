"""Bulk uploads, made on the caller's thread.

The SDK's own bulk uploads use threads that delay the interpreter's exit, and its queue drops failed
rows without reporting which.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable
from datetime import datetime

from langsmith import Client

from textopt_core.integration import Json


def post_parts(client: Client, path: str, parts: Iterable[tuple[str, Json]]) -> None:
    """Send named JSON values in one request. Those that are None are left out."""
    bodies = [
        (name, json.dumps(v, default=_as_json).encode()) for name, v in parts if v is not None
    ]
    files = [
        (name, (None, body, "application/json", {"Content-Length": len(body)}))
        for name, body in bodies
    ]
    client.request_with_retries("POST", path, request_kwargs={"files": files})


def _as_json(value: datetime | uuid.UUID) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)
