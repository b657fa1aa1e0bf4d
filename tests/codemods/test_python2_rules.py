import pytest

from migrate import codemods
from tests.codemods.tools import (
    assert_changes,
    assert_reports,
    assert_unchanged,
    contents,
    project,
    rewrite,
    table,
    tidy,
)

PYTHON_2 = {"old.py": "print 'two'"}

CHANGES = {
    "PY001": [
        ("print >> log, 'a', b,", "print('a', b, end=' ', file=log)"),
        ("print >> log, 'a'", "print('a', file=log)"),
        ("print 'a'\nprint('b' % c)\nprint (d) * 2", "print('a')\nprint('b' % c)\nprint((d) * 2)"),
        ("raise ValueError, 'no'", "raise ValueError('no')"),
        ("mode = 0755 + 1L", "mode = 0o755 + 1"),
        ("x.cuda(async = True)  # async=True", "x.cuda(non_blocking = True)  # async=True"),
        (
            "def move(x, async=False):\n    return x.cuda(async=async)",
            "def move(x, non_blocking=False):\n    return x.cuda(non_blocking=non_blocking)",
        ),
        ("if a:\n        b = '''\n\t'''\n\tc = 1", "if a:\n        b = '''\n\t'''\n        c = 1"),
    ],
    "PY002": [
        ("ok = isinstance(a, (basestring, long))", "ok = isinstance(a, (str, int))"),
        ("ok = not d.has_key(a + 1)", "ok = not ((a + 1) in d)"),
        ("first = next(d.itervalues())", "first = next(iter(d.values()))"),
    ],
    "PY003": [
        ("import cPickle as pickle\npickle.load(f)", "import pickle\npickle.load(f)"),
        ("from Queue import Queue", "from queue import Queue"),
        ("import Queue\nqueue = Queue.Queue()", "import queue as Queue\nqueue = Queue.Queue()"),
        (
            "import itertools\nfor p in itertools.izip(a, b): pass",
            "for p in zip(a, b): pass",
        ),
    ],
    "PY005": [
        ("rows = zip(a, b)", "rows = list(zip(a, b))"),
        ("order = range(4)\nshuffle(order)", "order = list(range(4))\nshuffle(order)"),
        ("for k in d.keys():\n    del d[k]", "for k in list(d.keys()):\n    del d[k]"),
        ("means = np.array(d.values())", "means = np.array(list(d.values()))"),
    ],
    "PY006": [
        ("half = (x.size(1) - 1) / 2", "half = (x.size(1) - 1) // 2"),
        ("n = len(a)\nn /= 2", "n = len(a)\nn //= 2"),
        (
            "layer = nn.Conv2d(c, c / 2, k, padding=k / 2)",
            "layer = nn.Conv2d(c, c // 2, k, padding=k // 2)",
        ),
        ("def half(n):\n    return n / 2\nhalf(7)", "def half(n):\n    return n // 2\nhalf(7)"),
    ],
    "PY007": [
        ("it = iter(loader)\nx = it.next()", "it = iter(loader)\nx = next(it)"),
        (
            "it = iter(loader)\ntry:\n    x = it.next()\nexcept:\n    x = None",
            "it = iter(loader)\ntry:\n    x = next(it)\nexcept:\n    x = None",
        ),
    ],
}
NEAR_MISSES = {
    "PY001": ["print('a', b)\ntext = 'x.cuda(async=True)'", "async def wait():\n    await job"],
    "PY002": [
        "from six.moves import xrange\nxrange(3)",
        "try:\n    text = unicode\nexcept NameError:\n    text = str",
        "if sys.version_info[0] == 2:\n    text = unicode",
        "import six\nsix.iteritems(d)",
        "def pad(long):\n    return long + x.long()",
    ],
    "PY003": ["try:\n    import cPickle as pickle\nexcept ImportError:\n    import pickle"],
    "PY005": [
        "for i, k in enumerate(d.keys()):\n    d[k] = sum(map(abs, range(i)))",
        "a, b = zip(*pairs)",
        "rounds = range(3)\nfor i in rounds: pass",
    ],
    "PY006": [
        "a = len(rows) / 2.0 + float(n) / 2",
        "a = x.float() / 2",
        "def half(n):\n    return n / 2\nhalf(7.0)",
    ],
    "PY007": ["member = archive.next()"],
    "PY009": ["open(p, 'rb').read().decode()", "model.decode(open(p).read())"],
}


def test_the_default_encoding_is_no_longer_set():
    before = "import sys\nsys.setdefaultencoding('utf8')\nprint(sys.argv)"
    assert_changes("PY002", before, "import sys\nprint(sys.argv)", beside=PYTHON_2)


@table(CHANGES)
def test_changes(code, case):
    assert_changes(f"PY001,{code}", *case, beside=PYTHON_2)


@table(NEAR_MISSES)
def test_near_misses(code, case):
    assert_unchanged(f"PY001,{code}", case, beside=PYTHON_2)


@pytest.mark.parametrize(
    "code",
    [
        "def mean(total, count):\n    return total / count  # here",
        "def half(n):\n    return n / 2  # here\nhalf(7), half(7.0)",
        "def half(n):\n    return n / 2  # here\nhalf(7), map(half, rates)",
        "n = 1\nfor _ in rounds:\n    n = n / 2 + 0.5  # here",
        "rates = [1]\nrates.append(0.5)\nhalf = rates[i] / 2  # here",
    ],
)
def test_a_doubtful_division_is_reported(code):
    assert_reports("PY001,PY006", code, beside=PYTHON_2)


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "half = 7 / 2"},
        {"a.py": "from __future__ import division\nhalf = 7 / 2", **PYTHON_2},
        {"a.py": "half = 7 / 2", "b.py": "text = f'{1}'", **PYTHON_2},
        {"a.py": "half = 7 / 2", "b.py": "print('a', 1)", **PYTHON_2},
        {"a.py": "half = 7 / 2", "requirements.txt": "torch>=2", **PYTHON_2},
        {"a.py": "half = 7 / 2\nx.cuda()", "b.py": "x.cuda(async=True)"},
    ],
)
def test_division_stays_unless_the_project_is_python_2(files):
    with project(files) as folder:
        codemods.run(write=True, unsafe_fixes=True)
        assert contents(folder)["a.py"].decode() == tidy(files["a.py"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("from blocks import Residual", "from .blocks import Residual"),
        ("import blocks as b", "from . import blocks as b"),
        ("import os, blocks", "import os\nfrom . import blocks"),
        ("import os", "import os"),
        ("from __future__ import absolute_import\nimport blocks",) * 2,
    ],
)
def test_sibling_imports(before, after):
    with project({"nets/__init__.py": before, "nets/blocks.py": "", **PYTHON_2}) as folder:
        codemods.run(write=True)
        assert contents(folder)["nets/__init__.py"].decode() == tidy(after)


def test_scripts_in_a_package_keep_their_sibling_imports():
    files = {
        "tools/__init__.py": "",
        "tools/run.py": "import util",
        "tools/util.py": "import paths",
        "tools/paths.py": "",
    }
    with project({**files, **PYTHON_2}):
        assert [source.path.name for source in codemods.run().changed] == ["old.py"]


def test_python_2_with_crlf_keeps_its_line_ends():
    old = b"try:\r\n    print 'a'\r\nexcept IOError, e:\r\n    n = xrange(7 / 2)\r\n"
    new = b"try:\r\n    print('a')\r\nexcept IOError as e:\r\n    n = range(7 // 2)\r\n"
    with project({"a.py": old}) as folder:
        codemods.run(write=True)
        assert contents(folder)["a.py"] == new


def test_what_was_lazy_stays_lazy():
    before = "from itertools import cycle, izip\npairs = izip(cycle(a), cycle(b))"
    after = "from itertools import cycle\npairs = zip(cycle(a), cycle(b))"
    assert_changes("PY", before, after, beside=PYTHON_2)


STRAY = "def unused(n):\n    return xrange(n)"


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "half = 7 / 2", "b.py": STRAY},
        {"a.py": f"half = 7 / 2\n{STRAY}"},
        {"a.py": "half = 7 / 2\nprint(half)", **PYTHON_2},
        {"a.py": "half = 7 / 2\nprint(half)", "b.py": STRAY, "c.py": STRAY, "d.py": "print(1)"},
    ],
)
def test_a_leftover_does_not_make_a_project_python_2(files):
    with project(files) as folder:
        codemods.run(write=True, from_torch="1.0")
        assert contents(folder)["a.py"].startswith(b"half = 7 / 2\n")


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "half = 7 / 2", "b.py": STRAY, "c.py": STRAY},
        {"a.py": "half = 7 / 2\nimport cPickle"},
        {"a.py": "half = 7 / 2\nimport b\nprint(half)", "b.py": "from old import *", **PYTHON_2},
    ],
)
def test_what_python_3_could_not_run_is_python_2(files):
    with project(files) as folder:
        codemods.run(write=True)
        assert contents(folder)["a.py"].startswith(b"half = 7 // 2\n")


def test_a_leftover_in_current_code_is_only_reported():
    with project({"a.py": f"{STRAY}\nrows = zip(a, b)\nprint(rows)"}):
        report = codemods.run()
        assert not report.changed
        assert "PY002" in [finding.code for finding in report.open_findings]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def ask(input):\n    return raw_input()", "def ask(input):\n    return builtins.input()"),
        ("list = zip(a, b)", "list = builtins.list(zip(a, b))"),
        ("next = iter(a).next()", "next = builtins.next(iter(a))"),
        ("it = d.iteritems()\nit.next()", "it = iter(d.items())\nnext(it)"),
        (
            "class T:\n    def iteritems(self):\n        return {}.iteritems()\nT().iteritems()",
            "class T:\n    def iteritems(self):\n        return iter({}.items())\nT().iteritems()",
        ),
        ("both = a.viewkeys() & b", "both = a.keys() & b"),
        ("i, row = enumerate(rows).next()", "i, row = next(enumerate(rows))"),
        ("class T:\n    def values(self): pass\nrows = T().values()",) * 2,
    ],
)
def test_the_rules_keep_clear_of_each_other_and_of_the_users_names(before, after):
    assert_changes("PY", before, after, beside=PYTHON_2)


@pytest.mark.parametrize(
    "code",
    [
        "from itertools import cycle\npairs = zip(cycle(a), cycle(b))",
        "pairs = zip(a, b)\nnext(pairs)",
        "names = table.keys() + '_left'",
    ],
)
def test_python_3_beside_a_leftover_stays_lazy(code):
    beside = {"b.py": "import cPickle", "c.py": "print(1)"} if "zip" in code else {}
    assert rewrite("PY005", code, beside=beside)[0] == tidy(code)


@pytest.mark.parametrize(
    "code",
    [
        "with open(a) as f:\n    f.read()\nwith open(b, 'rb') as f:\n    torch.load(f)",
        "for p in ps:\n    with open(p, 'wb') as f:\n        torch.save(x, f)\n"
        "    with open(log, 'a') as f:\n        f.write(p)",
        "f = open(log, 'w')\nf.write(a)\nf = open(b, 'wb')\ndef save():\n    torch.save(x, f)",
    ],
)
def test_a_text_file_stays_text_when_its_name_holds_a_pickle_elsewhere(code):
    assert_unchanged("PY008", code)


def test_a_pickle_that_shares_its_file_with_text_is_reported():
    assert_reports("PY008", "f = open(p, 'w')  # here\nf.write('v1')\ntorch.save(x, f)")


@pytest.mark.parametrize(
    "code",
    [
        "import time\nrate = len(rows) / (time.time() - start)",
        "def corners(boxes):\n    return boxes[:, 2:] / 2",
        "total = 0\nfor batch in batches:\n    total += cost(batch)\nmean = total / len(batches)",
        "def half(n):\n    return int(n / 2)",
        "def scaled(image):\n    return image / np.max(image)",
    ],
)
def test_a_division_that_no_integer_is_likely_to_reach_is_not_reported(code):
    assert_unchanged("PY006", code, beside=PYTHON_2)


@pytest.mark.parametrize(
    "code",
    [
        "y = np.reshape(image / 255, shape)",
        "y = torch.topk(scores / heat, 5)",
        "def split(rows, share): pass\nsplit(rows, a / b)",
        "track(padding=margin / 2)",
        "rows = frame.loc[start / 2:]",
    ],
)
def test_a_division_stays_where_a_float_would_do(code):
    assert rewrite("PY006", code, beside=PYTHON_2)[0] == tidy(code)


def test_in_any_project_integers_that_must_give_one_are_rounded_down():
    before = "a = range(len(rows) / 2), table[len(rows) / 2], range(n / 2)"
    assert_changes("PY006", before, before.replace("/", "//", 1), torch=None)
    assert_reports("PY006", f"{before}  # here", torch=None, unsafe=False)


def test_decoding_a_line_of_a_text_file_is_reported():
    code = """
        with open(path) as source:
            for number, line in enumerate(source):
                word, count = line.split()
                word.decode('utf-8')  # here
        """
    assert_reports("PY009", code, beside=PYTHON_2)
