"""Serves until standard input closes. The first line of output is the environment for clients.

The trackers are those of the tests, with the routes that the SDKs' own loggers need. Uploaded rows
are counted and not checked, whoever sends them, so that the servers' time favours no side.
"""

import json
import re
import sys
import uuid
from collections import defaultdict

from bench.speed.tickets import chat
from textopt_core.testing import ChatServer
from tracker_servers.base import Server
from tracker_servers.braintrust_server import BraintrustServer
from tracker_servers.langsmith_server import TENANT, LangSmithServer, fields, now, page, parts

LANGSMITH_INFO = {
    "version": "0.12.0",
    "instance_flags": {"dataset_examples_multipart_enabled": True},
    "batch_ingest_config": {
        "use_multipart_endpoint": True,
        "size_limit": 100,
        "size_limit_bytes": 20_971_520,
        "scale_up_qsize_trigger": 1000,
        "scale_up_nthreads_limit": 16,
        "scale_down_nempty_trigger": 4,
    },
}


class Front(Server):
    """Answers what it can, and leaves the rest to the tests' server."""

    def __init__(self, strict):
        super().__init__()
        self.strict, self.received = strict, 0
        strict.url = self.url

    def serve(self, request):
        with self._lock:
            if request.path == "/bench/received":
                count, self.received = self.received, 0
                return count
            return self.answer(request, request.path.split("/")[1:])


class LangSmith(Front):
    def __init__(self):
        super().__init__(LangSmithServer())
        self.examples = defaultdict(list)

    def answer(self, request, path):
        match request.method, path:
            case "GET", ["info"]:
                return LANGSMITH_INFO
            case "GET", ["sessions"] if not request.one("name"):  # how the SDK finds its tenant
                return [{"id": TENANT, "tenant_id": TENANT, "reference_dataset_id": None}]
            case "GET", ["examples"]:
                return page(request, self.examples[request.one("dataset")])
            case "POST", ["v1", "platform", "datasets", dataset, "examples"]:
                found = parts(request)
                ids = [name for name in found if "." not in name]
                common = {"dataset_id": dataset, "created_at": now(), "modified_at": now()}
                self.examples[dataset] += [fields(found, id) | common | {"id": id} for id in ids]
                return {"count": len(ids), "example_ids": ids, "as_of": now()}
            case "POST", ["runs", "multipart"]:
                self.received += len(re.findall(rb'; name="feedback\.', request.body))
                return {}
            case "POST", ["feedback"]:
                self.received += 1
                return {}
        return self.strict.serve(request)


class Braintrust(Front):
    def __init__(self):
        super().__init__(BraintrustServer())

    def answer(self, request, path):
        match request.method, path:
            case "GET", ["version"]:
                return {}
            case "POST", ["logs3"] | ["v1", _, _, "insert"]:
                self.received += request.body.count(b'"scores":')
                return {}
            case "POST", ["bench", "dataset"]:
                return self.strict.add_dataset(**request.json)
            case "POST", ["v1", "dataset"]:
                [found] = [
                    d for d in self.strict.datasets.values() if d["name"] == request.json["name"]
                ]
                return {"id": found["id"], "name": found["name"], "project_id": str(uuid.uuid4())}
        return self.strict.serve(request)


if __name__ == "__main__":
    model = ChatServer(lambda request: chat([text for _, text in request.turns]))
    with model, LangSmith() as smith, Braintrust() as brain:
        environment = {"OPENAI_BASE_URL": model.base_url, "OPENAI_API_KEY": "model-key-0123456789"}
        environment |= smith.strict.environment() | brain.strict.environment()
        print(json.dumps(environment), flush=True)
        sys.stdin.read()
