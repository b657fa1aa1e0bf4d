"""Runs the `main.py` of each folder named on stdin, in a fork that has torch imported already.

Answers each with one line of JSON: what the program printed last, and its warnings or its error.
"""

import contextlib
import importlib
import io
import json
import os
import runpy
import sys
import traceback
import warnings


def run(folder):
    sys.path.insert(0, folder)
    printed = io.StringIO()
    try:
        with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(printed):
            warnings.simplefilter("always")
            os.chdir(folder)
            runpy.run_path(os.path.join(folder, "main.py"), run_name="__main__")
        own = [str(warning.message) for warning in caught if warning.filename.startswith(folder)]
        return {"problems": own, "printed": json.loads(printed.getvalue().splitlines()[-1])}
    except BaseException:
        return {"problems": [traceback.format_exc()]}


if __name__ == "__main__":
    # Optimizers import torch._dynamo on first use, which costs as much as torch itself.
    for name in ("torch", "torch._dynamo", "migrate.shims"):
        importlib.import_module(name)
    for line in sys.stdin:
        if os.fork() == 0:
            print(json.dumps(run(line.strip())), flush=True)
            os._exit(0)
        if os.wait()[1]:
            print(json.dumps({"problems": ["the process died"]}), flush=True)
