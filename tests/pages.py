"""The code blocks of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, language="python"):
    """`page` is a path from the project's root."""
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
