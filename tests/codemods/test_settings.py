"""Settings, and how runs add up."""

from collections import Counter

import pytest

from migrate import MigrateError, codemods
from migrate.codemods import versions
from tests.codemods.tools import IMPORTS, contents, project, write

OLD = (
    IMPORTS + "Variable(x, volatile=False)\noptimizer.zero_grad()\ntorch.load(p)\nF.mse_loss(a, b)"
)
TWO = "print 'a', 'b',\nsteps = run(xrange(9))\nhalf = a / b\n"


def test_a_second_run_makes_the_fixes_that_the_first_promised():
    files = {"a.py": OLD, "b.py": TWO, "c.py": "half = len(x) / 2"}
    with project(files) as folder:
        at_once = codemods.run(write=True, unsafe_fixes=True)
        wanted = contents(folder)
    with project(files) as folder:
        codemods.run(write=True)
        in_two = codemods.run(write=True, unsafe_fixes=True)
        assert contents(folder) == wanted
    assert b"weights_only=False" in wanted["a.py"]
    assert b"run(range(9))" in wanted["b.py"]
    assert (
        [f.code for f in in_two.open_findings]
        == [f.code for f in at_once.open_findings]
        == ["PY006"]
    )


def test_a_file_that_the_first_run_left_out_is_still_python_2():
    with project({"b.py": TWO, "c.py": "half = len(x) / 2"}) as folder:
        codemods.run(["b.py"], write=True)
        codemods.run(write=True)
        assert contents(folder)["c.py"] == b"half = len(x) // 2\n"


def test_code_that_is_written_after_the_port_keeps_its_division():
    with project({"b.py": TWO}) as folder:
        codemods.run(write=True)
        write(folder, {"c.py": "half = len(x) / 2", "d.py": "text = f'{1 / 2}'"})
        report = codemods.run()
        assert not report.changed
        assert Counter(f.path.name for f in report.open_findings) == {"b.py": 1, "c.py": 1}


def test_version_1_opens():
    """The bytes that the first release with this format wrote."""
    text = (
        'version = 1\nfrom-torch = "0.4 or newer"\nlooks-old = true\nfrom-python = "2"\n'
        'python-ported = true\n\n[files]\n"b.py" = {from-python = "3", python-ported = false}\n'
    )
    with project({"migrate.toml": text, "a.py": "x = 1", "b.py": "x = 1"}):
        assert codemods.run().to_json()["assumed"] == [
            "Assumed PyTorch 0.4 or newer: set in migrate.toml.",
            "Assumed Python 2 for 1 file.",
        ]


@pytest.mark.parametrize(
    "text", ["any", "0.3", "0.4.0", "0.4.1 to 0.4", "0.4.0 or older", "1.2 or newer"]
)
def test_a_range_is_read_as_it_was_written(text):
    assert versions.spell_range(versions.from_range(text, "")) == text


@pytest.mark.parametrize(("start", "newline"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_pyproject_is_read_and_keeps_the_rest(start, newline):
    text = b"# mine\n[tool.migrate]\nignore = ['API002']  # why\nexclude = ['b.py']\n"
    text += b"\n[other]\na = 1\n"
    files = {"pyproject.toml": start + text.replace(b"\n", newline), "a.py": OLD, "b.py": OLD}
    with project(files) as folder:
        report = codemods.run(write=True).to_json()
        after = contents(folder)
    assert (report["changed"], report["settings"]) == (["a.py"], ["pyproject.toml"])
    assert b"Variable(x)" in after["a.py"]
    added = b'version = 1\nfrom-torch = "0.3 or older"\nfrom-python = "3"\n\n[other]'
    assert after["pyproject.toml"] == start + text.replace(b"\n[other]", added).replace(
        b"\n", newline
    )


def test_the_settings_outrank_a_pin_and_the_option_outranks_them():
    files = {"migrate.toml": 'from-torch = "0.3"', "requirements.txt": "torch==2.1", "a.py": OLD}
    with project(files) as folder:
        assert codemods.run().to_json()["assumed"][0].startswith("Assumed PyTorch 0.3:")
        codemods.run(write=True, from_torch="0.4.1")
        assert b'from-torch = "0.4.1"' in contents(folder)["migrate.toml"]


def test_a_version_that_is_given_for_one_folder_is_recorded_for_it_alone():
    with project({"old/a.py": OLD, "new.py": IMPORTS + "F.grid_sample(x, g)\ntorch.compile(f)"}):
        assert codemods.run(["old"], write=True, from_torch="0.3").to_json()["settings"] == [
            "old/migrate.toml"
        ]
        assert not codemods.run().changed


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"migrate.toml": "from-torch = 0.3"}, "`from-torch` must be text in quotes"),
        ({"migrate.toml": 'from-torch = "old"'}, "`from-torch` must be like"),
        ({"migrate.toml": 'from_torch = "0.3"'}, "no setting `from_torch`"),
        ({"migrate.toml": 'select = "API"'}, "a list of texts"),
        ({"migrate.toml": "version = 2"}, "needs a newer"),
        ({"migrate.toml": "from-torch = "}, "line 1"),
        ({"migrate.toml": 'from-torch = "0.3"'.encode("utf-16")}, "not saved as UTF-8"),
        ({"sub/migrate.toml": 'ignore = ["API"]', "sub/b.py": OLD}, "holds for a whole project"),
    ],
)
def test_bad_settings_name_the_file_and_the_cause(files, message):
    with (
        project({"a.py": OLD, **files}),
        pytest.raises(MigrateError, match=f"migrate.toml: .*{message}"),
    ):
        codemods.run()


@pytest.mark.parametrize(
    "text",
    [
        '[tool]\nmigrate.ignore = ["NUM017"]\nblack.line-length = 90\n',
        '[tool]\nmigrate = {ignore = ["NUM017"]}\nblack = {line-length = 90}\n',
        'tool.migrate.ignore = ["NUM017"]\ntool.black.line-length = 90\n',
        'tool = {migrate = {ignore = ["NUM017"]}, black = {line-length = 90}}\n',
    ],
)
def test_recording_moves_no_key_of_another_tool(text):
    tomllib = pytest.importorskip("tomllib")
    with project({"pyproject.toml": text, "a.py": TWO, "b.py": "n: int = 1"}) as folder:
        codemods.run(write=True)
        after = tomllib.loads(contents(folder)["pyproject.toml"].decode())
    own = after["tool"].pop("migrate")
    assert after == {"tool": {"black": {"line-length": 90}}}
    assert own["ignore"] == ["NUM017"]
    assert own["files"]["b.py"]["from-python"] == "3"
