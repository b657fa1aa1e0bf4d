"""A function whose default changed, and that is not called where it is named."""

import pytest

from tests.codemods.tools import assert_changes, assert_reports, assert_unchanged

START = "from functools import partial\n"
CORNERS, SCALE = ", align_corners=True", ", recompute_scale_factor=True"
# The release, the code with a gap, and what belongs into the gap.
MENDED = [
    ("1.0", "warp = partial(F.grid_sample, padding_mode='border'{})", CORNERS),
    ("1.0", "grids = map(partial(F.affine_grid, size=size{}), thetas)", CORNERS),
    ("0.3", "up = partial(nn.Upsample, mode='bilinear'{})\nup(scale_factor=2)", CORNERS),
    ("0.3", "up = partial(nn.Upsample, scale_factor=2)\nup(mode='bilinear'{})", CORNERS),
    ("1.0", "down = partial(F.interpolate, scale_factor=0.5{})\ndown(x)", SCALE),
    ("1.0", "down = partial(F.interpolate, mode='area')\ndown(x, scale_factor=0.5{})", SCALE),
    ("1.0", "down = partial(F.interpolate, x)\ndown(None, 0.5{})", SCALE),
    ("1.0", "self.resize = F.interpolate\nself.resize(x, scale_factor=0.5{})", SCALE),
]
REPORTED = [
    ("1.0", "warped = map(F.grid_sample, images, grids)  # here"),
    ("1.0", "if a:\n    warp = F.grid_sample  # here\nelse:\n    warp = other\nwarp(x, grid)"),
    ("1.0", "Net(resize=partial(F.interpolate, mode='bilinear'))  # here"),
    ("0.3", "Net(up=nn.Upsample)  # here"),
    ("0.4", "drop = partial(F.dropout, p=0.5)  # here"),
]
UNCHANGED = [
    ("1.3", "warp = partial(F.grid_sample, align_corners=False)"),
    ("1.4", "warped = map(F.grid_sample, images, grids)"),
    ("1.0", "Net(resize=partial(F.interpolate, scale_factor=2))"),
    ("0.3", "isinstance(layer, (nn.Upsample, nn.ReLU)) or type(layer) is nn.Upsample"),
    ("0.4", "drop = partial(F.dropout, training=True)"),
]
RULES = "NUM001,NUM002,NUM011"


@pytest.mark.parametrize(("release", "code", "argument"), MENDED)
def test_the_old_default_is_stated(release, code, argument):
    assert_changes(RULES, START + code.format(""), START + code.format(argument), torch=release)


def test_a_partial_of_upsample_gets_the_name_that_takes_the_argument():
    before = f"{START}down = partial(F.upsample, scale_factor=0.5)"
    after = f"{START}down = partial(F.interpolate, scale_factor=0.5{SCALE})"
    assert_changes(RULES, before, after, torch="0.4")


@pytest.mark.parametrize(("release", "code"), REPORTED)
def test_calls_out_of_sight_are_reported(release, code):
    assert_reports(RULES, START + code, torch=release)


@pytest.mark.parametrize(("release", "code"), UNCHANGED)
def test_what_means_the_same_today_is_left(release, code):
    assert_unchanged(RULES, START + code, torch=release)
