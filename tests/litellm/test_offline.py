import os
import subprocess
import sys

import pytest

from tracker_servers.base import Server

LITELLM = """
from textopt_litellm import LiteLLMModel
LiteLLMModel("anthropic/claude-sonnet-4-5")
from litellm.anthropic_beta_headers_manager import get_beta_headers_config
assert get_beta_headers_config(url=URL)
"""
DSPY = """
import dspy, textopt_dspy
from dspy.clients.model_metadata import source_info
assert source_info()["is_env_forced"]
"""


@pytest.mark.parametrize("program", [LITELLM, DSPY], ids=["litellm", "dspy"])
def test_no_model_data_is_fetched(program):
    with Server() as host:  # stands in for GitHub
        switches = ("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_OFFLINE_MODE")
        environment = {name: v for name, v in os.environ.items() if name not in switches}
        environment["LITELLM_MODEL_COST_MAP_URL"] = host.url
        environment["LITELLM_ANTHROPIC_BETA_HEADERS_URL"] = host.url
        command = [sys.executable, "-c", f"URL = {host.url!r}{program}"]
        subprocess.run(command, env=environment, check=True)
    assert not host.requests
