"""What an integration may import besides the public names of `textopt_core`."""

from textopt_core.api.evaluate import CandidateScores
from textopt_core.engine.measuring import Measured
from textopt_core.engine.providers.failures import Fault, classify, is_filtered, retry_after
from textopt_core.engine.providers.responses import ModelReply
from textopt_core.engine.storage.folder import JOURNAL, claim_folder
from textopt_core.engine.storage.reading import read_result
from textopt_core.engine.storage.recording import StoredRow
from textopt_core.engine.storage.redaction import Redactor
from textopt_core.engine.task.system_identity import code_form
from textopt_core.metrics.comparisons import output_text, shown
from textopt_core.metrics.metric import Metric, instance_of
from textopt_core.protocols.events import (
    CandidateTested,
    CandidateValidated,
    Event,
    RolloutFinished,
    RunFinished,
    RunStarted,
)
from textopt_core.protocols.executor import Host, Send, Workers
from textopt_core.protocols.records import Split, as_score
from textopt_core.protocols.result import ResultData, gain_json
from textopt_core.protocols.rows import ACCEPTED, RowReader, Source, fields_of, listed, source_of
from textopt_core.protocols.text_model import as_reply, is_unfinished
from textopt_core.protocols.usage import ENDPOINT_SETTING, METER, SECRET_SETTING, models_of
from textopt_core.utils.calling import as_async, name_of
from textopt_core.utils.copying import copied
from textopt_core.utils.formatting import fact, number, printable, quoted
from textopt_core.utils.json_values import Json, JsonConverter, as_text, digest, to_json
from textopt_core.utils.messages import conversation, refuse_answered, text_of
from textopt_core.utils.options import OPTION_SPELLING, check_names, option, require_at_least
from textopt_core.utils.plugins import converter
from textopt_core.utils.reasoning import without_reasoning
from textopt_core.utils.templates import lost_tags, placeholders

__all__ = [
    "ACCEPTED",
    "ENDPOINT_SETTING",
    "JOURNAL",
    "METER",
    "OPTION_SPELLING",
    "SECRET_SETTING",
    "CandidateScores",
    "CandidateTested",
    "CandidateValidated",
    "Event",
    "Fault",
    "Host",
    "Json",
    "JsonConverter",
    "Measured",
    "Metric",
    "ModelReply",
    "Redactor",
    "ResultData",
    "RolloutFinished",
    "RowReader",
    "RunFinished",
    "RunStarted",
    "Send",
    "Source",
    "Split",
    "StoredRow",
    "Workers",
    "as_async",
    "as_reply",
    "as_score",
    "as_text",
    "check_names",
    "claim_folder",
    "classify",
    "code_form",
    "conversation",
    "converter",
    "copied",
    "digest",
    "fact",
    "fields_of",
    "gain_json",
    "instance_of",
    "is_filtered",
    "is_unfinished",
    "listed",
    "lost_tags",
    "models_of",
    "name_of",
    "number",
    "option",
    "output_text",
    "placeholders",
    "printable",
    "quoted",
    "read_result",
    "refuse_answered",
    "require_at_least",
    "retry_after",
    "shown",
    "source_of",
    "text_of",
    "to_json",
    "without_reasoning",
]
