import runpy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from migrate import MigrateError, convert, load_module
from tests.lua import lua

FOLDER = Path(__file__).parents[2] / "fixtures/scenarios/ranking-loss"
JUDGEMENTS = FOLDER / "judgements.csv"
# In an image of one row and two columns: the first pixel should be the darker.
FIRST_IS_DARKER = "1,1,0.5,1,1,1\n"


@pytest.fixture
def judged(tmp_path):
    def run(content, x=None, **fields):
        path = tmp_path / "votes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        x = torch.tensor([[[[2.0, 1.0]]]]) if x is None else x
        return load_module(lua("nn.WHDRHingeLossPara", **fields))(x, path)

    return run


@pytest.mark.parametrize("name", ["grey", "colour"])
def test_matches_torch7(name, device):
    values = load_file(FOLDER / f"{name}.safetensors")
    x = values["input"].to(device, copy=True).requires_grad_()
    loss = load_module(FOLDER / f"{name}.t7")(x, str(JUDGEMENTS))
    loss.backward()
    torch.testing.assert_close(loss.cpu(), values["output"].float())
    torch.testing.assert_close(x.grad.cpu(), values["grad_input"])


@pytest.mark.filterwarnings("ignore:.*not verified")
def test_converted_code_matches_torch7_and_names_a_missing_file(tmp_path):
    convert(FOLDER / "colour.t7", tmp_path / "out")
    model = runpy.run_path(str(tmp_path / "out/model.py"))["load_model"]()
    values = load_file(FOLDER / "colour.safetensors")
    x = values["input"].clone().requires_grad_()
    loss = model(x, JUDGEMENTS)
    loss.backward()
    torch.testing.assert_close((loss, x.grad), (values["output"].float(), values["grad_input"]))
    with pytest.raises(ValueError, match=r"missing\.csv: cannot read"):
        model(x, tmp_path / "missing.csv")


def test_leaves_nothing_on_the_cpu():
    x = torch.empty(1, 3, 11, 13, device="meta", requires_grad=True)
    load_module(FOLDER / "colour.t7")(x, JUDGEMENTS).backward()
    assert x.grad.is_meta


def test_a_floored_pixel_still_gets_a_gradient(judged):
    x = torch.tensor([[[[-1.0, 0.5]]]], requires_grad=True)
    loss = judged("1,2,0.5,1,1,1", x)
    loss.backward()
    assert loss == 1
    assert x.grad.flatten().tolist() == pytest.approx([-2, 4e-10], rel=1e-6, abs=0)


def test_the_first_planes_gradient_goes_to_all_with_a_warning(judged):
    x = torch.tensor([[[[2.0, 1]], [[1, 9]]], [[[1, 9]], [[1, 9]]]], requires_grad=True)
    with pytest.warns(UserWarning, match="As in Torch7"):
        judged(FIRST_IS_DARKER, x).backward()
    assert x.grad.view(4, 2).tolist() == [[1, -2]] * 4


@pytest.mark.parametrize(
    "content",
    [
        "1,1,0.5,1,1,1\n3,2,0.5,1,1,1",
        "\ufeff1,1,0.5,1,1,1\r\n3,2,0.5,1,1,1\r\n\r\n",
        '"1", "1.0", 5e-1, 1, 1, 1,,\n,,,,,\n3 ,2,.5,1,1,1\n',
        "1;1;0.5;1;1;1\n3;2;0.5;1;1;1\n",
        "1\t1\t0.5\t1\t1\t1\n3\t2\t0.5\t1\t1\t1\n",
    ],
)
def test_files_as_editors_and_spreadsheets_save_them(judged, content):
    assert judged(content) == 0.25


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("weight,verdict,x1,y1,x2,y2", "weight is 'weight', which is not a number"),
        ("1,1,0.5,1,1", "it needs 6 values, but has 5"),
        ("1,1,0,5,1,1,1", "it needs 6 values, but has 7"),
        ("1;1;0,5;1;1;1", "x1 is '0,5'"),
        ("1,1,0.5,nan,1,1", "y1 is 'nan'"),
        ("1,E,0.5,1,1,1", "verdict is 'E'"),
        ("1,3,0.5,1,1,1", "the verdict 3 is not 0, 1 or 2"),
        ("-1,1,0.5,1,1,1", "the weight -1 is negative"),
        ("1,1,0.4,1,1,1", "x1 is 0.4, so floor(2 * x1) is not a pixel from 1 to 2"),
        ("1,1,0.5,1,1.5,1", "x2 is 1.5"),
        ("1,1,0.5,1,1,1e308", "y2 is 1e+308"),
        ("\x1b[2J,1,0.5,1,1,1", r"weight is '\x1b[2J'"),
    ],
)
def test_a_bad_row_is_named_with_its_line(judged, row, cause):
    with pytest.raises(MigrateError) as refusal:
        judged(f"{FIRST_IS_DARKER}\n{row}\n")
    assert f"votes.csv, line 3: {cause}" in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no judgement has a weight"),
        ("0,1,0.5,1,1,1", "no judgement has a weight"),
        (FIRST_IS_DARKER.encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unusable_file_is_named(judged, content, cause):
    with pytest.raises(MigrateError, match=rf"votes\.csv: .*{cause}"):
        judged(content)


@pytest.mark.parametrize(
    ("target", "cause"),
    [(FOLDER / "missing.csv", "missing.csv: cannot read"), (torch.ones(1, 6), "Give the path")],
)
def test_the_target_must_be_a_file(target, cause):
    with pytest.raises(MigrateError, match=cause):
        load_module(FOLDER / "grey.t7")(torch.ones(1, 1, 11, 13), target)
