"""Reaching definitions. The lines marked `# reaches` bind what `use(x)` may read."""

from pathlib import Path

import pytest

from migrate.codemods.index.flow import definitions
from migrate.codemods.index.module import ParsedModule

CASES = {
    "with": "with a as x:\n    pass\nwith b as x:  # reaches\n    use(x)",
    "later item": "x = 0\nwith a as x, use(x) as y:  # reaches\n    pass",
    "both branches": "x = 0\nif a:\n    x = 1  # reaches\nelse:\n    x = 2  # reaches\nuse(x)",
    "one branch": "x = 0  # reaches\nif a:\n    x = 1  # reaches\nuse(x)",
    "other branch": "x = 0  # reaches\nif a:\n    x = 1\nelse:\n    use(x)",
    "return": "def f(x):  # reaches\n    if a:\n        x = 1\n        return x\n    use(x)",
    "next round": "x = 0  # reaches\nfor i in a:\n    use(x)\n    x = 1\n    x = 2  # reaches",
    "continue": (
        "x = 0  # reaches\nwhile use(x):\n    x = 1  # reaches\n    if a:\n        continue\n"
        "    x = 2  # reaches"
    ),
    "break": "x = 0\nwhile 1:\n    x = 1  # reaches\n    if a:\n        break\n    x = 2\nuse(x)",
    "no round": "x = 0  # reaches\nfor x in a:  # reaches\n    pass\nuse(x)",
    "iterable": "x = 0  # reaches\nfor i in use(x):\n    x = 1",
    "outer round": (
        "x = 0  # reaches\nfor i in a:\n    for j in b:\n        use(x)\n    x = 1  # reaches"
    ),
    "handler": (
        "x = 0  # reaches\ntry:\n    x = 1  # reaches\n    x = 2  # reaches\nexcept E:\n"
        "    use(x)\nelse:\n    x = 3"
    ),
    "after try": "x = 0\ntry:\n    x = 1  # reaches\nexcept E:\n    x = 2  # reaches\nuse(x)",
    "finally": "x = 0  # reaches\ntry:\n    x = 1  # reaches\nfinally:\n    use(x)",
    "exception": "x = 0\ntry:\n    pass\nexcept E as x:  # reaches\n    use(x)",
    "walrus": "x = 0  # reaches\na or (x := 1)  # reaches\nuse(x)",
    "annotation": "x = 0  # reaches\nx: int\nuse(x)",
    "match": "x = 0  # reaches\nmatch a:\n    case 1:\n        x = 1  # reaches\nuse(x)",
    "comprehension": "x = 0  # reaches\n[use(x) for i in a]\nx = 1",
    "closure": "x = 0  # reaches\ndef f():\n    use(x)\nx = 1  # reaches",
    "global": "def f():\n    global x\n    x = 1  # reaches\nx = 2\nx = 3  # reaches\nuse(x)",
}


@pytest.mark.parametrize("code", CASES.values(), ids=CASES)
def test_what_reaches_a_use(code):
    module = ParsedModule(Path("a.py"), code)
    (use,) = module.call_of(module.named("use")[0]).args
    assert {binding.lineno for binding in definitions(module, use)} == {
        number for number, line in enumerate(code.splitlines(), 1) if line.endswith("# reaches")
    }
