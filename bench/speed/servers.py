"""The model's and the trackers' servers, on loopback and in a process of their own."""

import atexit
import json
import os
import subprocess
import sys
from functools import cache
from urllib.request import Request, urlopen


@cache
def start():
    """Points every SDK at the servers, through the environment. They end with this process."""
    command = [sys.executable, "-m", "bench.speed.serving"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(process.communicate)
    os.environ.update(json.loads(process.stdout.readline()))


def ask(variable, path, body=None):
    """Call one of the benchmark's own routes, on the server that the variable names."""
    request = Request(f"{os.environ[variable]}/bench/{path}", json.dumps(body).encode())
    with urlopen(request) as response:
        return json.load(response)
