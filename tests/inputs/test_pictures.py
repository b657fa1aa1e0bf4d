"""`--input` with a PNG or a JPEG."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from torch.testing import assert_close

from migrate.cli import main
from migrate.inputs.examples import read_input
from tests.converted import saved
from tests.lua import conv, linear, sequential, view

PIXELS = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("cat.png")


def run(*arguments):
    return CliRunner().invoke(main, list(arguments), catch_exceptions=False)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_picture_is_rgb_from_0_to_1_with_the_channels_first(mode, tmp_path):
    Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE).save("cat.png")
    expected = torch.from_numpy(PIXELS).permute(2, 0, 1)[None] / 255
    assert_close(read_input(tmp_path / "cat.png"), expected)


def test_16_bit_grey_keeps_its_range(tmp_path):
    Image.fromarray(np.array([[0, 13107, 65535]], dtype=np.uint16)).save("depth.png")
    assert_close(read_input(tmp_path / "depth.png"), torch.tensor([[[[0, 0.2, 1]]]]))


def test_a_photo_is_not_turned_by_its_exif_as_in_torch7(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save("photo.JPG", exif=exif)
    assert read_input(tmp_path / "photo.JPG").shape == (1, 3, 6, 8)


@pytest.mark.parametrize(("channels", "colours"), [(3, "RGB"), (1, "grey")])
def test_convert_and_check_say_how_they_read_it(channels, colours, tmp_path):
    saved(sequential(conv(channels, 2)), tmp_path)
    said = f"read as 1x{channels}x6x8 (batch, channels, height, width), {colours}, from 0 to 1"
    for command in (["convert", "model.t7"], ["check", "model.t7", "model_pytorch"]):
        result = run(*command, "--input", "cat.png")
        assert result.exit_code == 0 and said in result.stdout


def test_a_model_that_would_lose_a_batch_of_one_gets_two(tmp_path):
    saved(sequential(conv(3, 1), view(48), linear(48, 2)), tmp_path)
    assert "2x3x6x8" in run("convert", "model.t7", "--input", "cat.png").stdout
    assert run("check", "model.t7", "model_pytorch").exit_code == 0


def test_a_picture_that_is_cut_short(tmp_path):
    saved(sequential(conv(3, 2)), tmp_path)
    (tmp_path / "cat.png").write_bytes((tmp_path / "cat.png").read_bytes()[:50])
    result = run("convert", "model.t7", "--input", "cat.png")
    assert result.exit_code == 2 and "cat.png: cannot read the picture" in result.stderr
