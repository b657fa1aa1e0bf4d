"""The rule that docs/parity.md states for how far one tensor is from another."""

import pytest
import torch

from migrate.numerics.compare import compare


def test_an_element_is_judged_against_its_size_plus_four_medians():
    old = torch.tensor([0.5, 1, 1, 1, 2, 100], dtype=torch.float64)
    for index, size in [(0, 0.5 + 4), (4, 2 + 4), (5, 100)]:
        new = old.clone()
        new[index] += 0.25
        assert compare(old, new).error == pytest.approx(0.25 / size)


@pytest.mark.parametrize("marker", [-1e9, 1e9, 9999.0, -torch.inf, torch.finfo().min])
@pytest.mark.parametrize("count", [1, 50, 95])
def test_a_marker_hides_nothing_however_much_of_the_tensor_it_fills(marker, count):
    old = torch.linspace(0.5, 2.5, 100)
    old[:count] = marker
    wrong, rounded = old.clone(), old.clone()
    wrong[count:] += 0.01
    rounded[count:] *= 1 + 1e-6
    assert not compare(old, wrong).ok and compare(old, rounded).ok


def test_zeros_do_not_shrink_the_scale():
    old = torch.zeros(10_000)
    old[::1000] = torch.linspace(0.3, 1.7, 10)
    assert compare(old, old + 1e-6).ok and not compare(old, old + 1e-2).ok


@pytest.mark.parametrize("old_type", [torch.float32, torch.float64, torch.int64])
@pytest.mark.parametrize("new_type", [torch.float32, torch.int64])
def test_whole_numbers_are_exact_in_any_type(old_type, new_type):
    ids = torch.tensor([17, 30211, 45005, 48000, 22222, 39120])
    assert compare(ids.to(old_type), ids.to(new_type)).ok
    assert not compare(ids.to(old_type), (ids - 1).to(new_type)).ok


def test_floats_too_large_to_have_a_fraction_are_not_taken_for_ids():
    old = torch.randn(100).abs().add(1) * 1e7
    assert compare(old, old * (1 + 3e-7)).ok
