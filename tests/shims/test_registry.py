"""Every registered class is documented and tested."""

import re
from pathlib import Path

from docs.generate import supported_classes
from migrate.shims import registry
from tests.replay import GOLDEN

ROOT = Path(__file__).parents[2]


def test_the_table_of_supported_classes_is_current():
    page = (ROOT / "docs" / "supported-classes.md").read_text("utf-8")
    assert page == supported_classes(), "run `make generated`"


def test_every_class_has_a_recording_or_is_named_in_a_test():
    files = [*GOLDEN.glob("*/*.t7"), *GOLDEN.parent.glob("scenarios/*/*.t7")]
    files += (ROOT / "tests").rglob("test_*.py")
    words = {word for path in files for word in re.findall(rb"[A-Za-z][\w.]+", path.read_bytes())}
    names = {entry.typename for entry in registry.entries() if entry.built_in}
    assert {name for name in names if name.encode() not in words} == set()
