import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.codemods.tools")


@pytest.fixture(scope="session")
def run_main():
    """Run a folder's `main.py`, which must neither fail nor warn, and give the JSON it prints."""
    command = [sys.executable, "-B", str(Path(__file__).with_name("forking_runner.py"))]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as runner:

        def run(folder):
            print(folder, file=runner.stdin, flush=True)
            answer = json.loads(runner.stdout.readline())
            assert not answer["problems"], "\n".join(answer["problems"])
            return answer["printed"]

        yield run
