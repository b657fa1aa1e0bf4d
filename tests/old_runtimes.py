"""The old interpreters, for the tests that can run only where they are installed."""

import os

import pytest

TH, OLD_PYTHON = os.environ.get("MIGRATE_TH"), os.environ.get("MIGRATE_OLD_PYTHON")

needs_torch7 = pytest.mark.skipif(not TH, reason="set MIGRATE_TH to Torch7's th, with nngraph")
needs_old_torch = pytest.mark.skipif(
    not OLD_PYTHON, reason="set MIGRATE_OLD_PYTHON to a Python with torch 1.0.1"
)
