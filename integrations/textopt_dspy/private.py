"""The names that DSPy does not document and that have no public equivalent.

No other file uses such a name. tests/dspy_programs/test_dspy_private.py fails when one moves.
"""

from dspy.adapters.utils import _get_adapter as current_adapter, serialize_for_json
from dspy.clients.call_result import response_text
from dspy.clients.requests import build_request

__all__ = ["build_request", "current_adapter", "response_text", "serialize_for_json"]
