"""Optimize a DSPy program in place, or use textopt's optimizers as teleprompters."""

from textopt_common.extras import needs_extra
from textopt_common.models import use_packaged_model_data

use_packaged_model_data()

with needs_extra("dspy"):
    from textopt_dspy.adapter import DSPyAdapter
    from textopt_dspy.optimize import (
        ModuleResult,
        TextoptTeleprompter,
        aoptimize_module,
        optimize_module,
    )
    from textopt_dspy.program import apply, texts
    from textopt_dspy.text_model import as_text_model

__all__ = [
    "DSPyAdapter",
    "ModuleResult",
    "TextoptTeleprompter",
    "aoptimize_module",
    "apply",
    "as_text_model",
    "optimize_module",
    "texts",
]
