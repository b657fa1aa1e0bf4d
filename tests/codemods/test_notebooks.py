import json

import pytest

from migrate import codemods
from tests.codemods.tools import IMPORTS, contents, project

FLIP = """\
class Flip(Function):
    def forward(self, x):
        return x.clone()

    def backward(self, grad):
        return -grad"""


def notebook(*cells, python="3.6.1", language="python", **layout):
    made = [{"cell_type": "markdown", "metadata": {}, "source": ["print 'prose' é"]}]
    made += [
        {
            "cell_type": "code",
            "metadata": {"source": "kept"},
            "outputs": [{"text": ['"source": ["Variable(x)"]'], "size": 1e-7}],
            "source": code.splitlines(keepends=True),
        }
        for code in cells
    ]
    metadata = {"language_info": {"name": language, "version": python}}
    document = {"cells": made, "metadata": metadata, "nbformat": 4}
    return json.dumps(document, **{"indent": 1, "ensure_ascii": False, **layout}).encode()


def rewritten(data, beside=None, **options):
    with project({"a.ipynb": data, **(beside or {})}) as folder:
        report = codemods.run(write=True, **options)
        assert not codemods.run(**options).rewrites
        return contents(folder)["a.ipynb"], report


@pytest.mark.parametrize("layout", [{}, {"indent": None}, {"indent": 4, "ensure_ascii": True}])
@pytest.mark.parametrize(("start", "newline"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_only_the_code_changes(layout, start, newline):
    before = notebook(IMPORTS, FLIP, "", "y = Flip()(x)  # é\n", **layout)
    static = FLIP.replace("    def", "    @staticmethod\n    def").replace("self", "ctx")
    after = notebook(IMPORTS, static, "", "y = Flip.apply(x)  # é\n", **layout)
    assert rewritten(start + before.replace(b"\n", newline))[0] == start + after.replace(
        b"\n", newline
    )


def test_magics_stay_and_the_code_in_them_is_rewritten():
    cells = [
        "%matplotlib inline\nimport torch\nfiles = !ls \\\n  data\ntorch.ones?",
        "%%bash\necho torch.linspace(0, 1)",
        "%%time\nif 1:\n    !pwd\n    %timeit -n 3 torch.linspace(0, 2)",
        "text = ('%s'\n%torch.linspace(0, 2))",
    ]
    after = [cell.replace("(0, 2)", "(0, 2, steps=100)") for cell in cells]
    assert rewritten(notebook(*cells))[0] == notebook(*after)


def test_a_finding_names_its_cell_and_a_broken_cell_stops_no_other():
    data = notebook("import torch", "a b c", "x = 1\ntorch.pstrf(torch.linspace(0, 1))")
    after, report = rewritten(data)
    found = [(f["code"], f["cell"], f["line"], f["fixed"]) for f in report.to_json()["findings"]]
    assert found == [("ERR001", 3, 1, False), ("EXT005", 4, 2, False), ("API013", 4, 2, True)]
    assert after == data.replace(b"(0, 1)", b"(0, 1, steps=100)")


def test_the_kernel_tells_the_python_and_a_future_import_holds_in_any_cell():
    cells = ["x = 1", "print 'a'", "half = len(x) / 2"]
    ported = notebook("x = 1", "print('a')", "half = len(x) // 2", python="2.7.12")
    assert rewritten(notebook(*cells, python="2.7.12"))[0] == ported
    data = notebook("x = 1", "from __future__ import division", cells[2], python="2.7.12")
    assert rewritten(data)[0] == data


def test_a_caller_in_a_notebook_follows_its_class():
    after, _ = rewritten(notebook("from lib import Flip\nFlip()(x)"), {"lib.py": IMPORTS + FLIP})
    assert after == notebook("from lib import Flip\nFlip.apply(x)")


def test_a_current_notebook_and_the_old_code_beside_it_are_dated_apart():
    data = notebook(IMPORTS + "torch.compile(f)\nF.grid_sample(x, g)")
    old = IMPORTS + "Variable(x, volatile=False)\nF.grid_sample(x, g)"
    after, report = rewritten(data, {"old.py": old})
    assert (after, [f.fixed for f in report.findings if f.code == "NUM002"]) == (data, [True])


def test_version_3_of_the_format():
    cell = {"cell_type": "code", "input": "import torch\ntorch.linspace(0, 1)"}
    data = json.dumps({"worksheets": [{"cells": [cell]}], "nbformat": 3}).encode()
    assert rewritten(data)[0] == data.replace(b"(0, 1)", b"(0, 1, steps=100)")


def test_another_language_is_left_alone():
    data = notebook("require 'nn'", language="lua")
    after, report = rewritten(data)
    assert (after, report.findings) == (data, [])


@pytest.mark.parametrize("data", [b"", b"[1]", b'{"cells": [3]}', b"\xff\xfe", notebook("x")[:40]])
def test_a_damaged_notebook_is_named(data):
    after, report = rewritten(data)
    assert (after, [f.code for f in report.findings]) == (data, ["ERR001"])
