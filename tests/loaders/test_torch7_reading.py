import math
import struct
import warnings

import pytest
import torch

import migrate
from migrate import MigrateError
from migrate.loaders.limits import MAX_NESTING
from migrate.loaders.objects import IdentityKey
from tests.loaders.builders import (
    BAD,
    GOOD,
    ascii_storage,
    boolean,
    float_storage,
    float_tensor,
    header,
    ints,
    longs,
    number,
    sequence,
    string,
    table,
    text,
)

AFTER = string(b"after")


@pytest.mark.parametrize(
    ("stored", "expected"),
    [(3.0, 3), (0.0, 0), (-0.0, -0.0), (2.0**53, 2**53), (1e30, 1e30), (math.inf, math.inf)],
)
def test_only_exact_counts_become_ints(load_bytes, stored, expected):
    assert repr(load_bytes(number(stored))) == repr(expected)


@pytest.mark.parametrize("boolean_first", [True, False])
def test_true_and_one_are_different_keys(load_bytes, boolean_first):
    yes, one = (boolean(True), string(b"yes")), (number(1), string(b"one"))
    content = table(1, *(yes + one if boolean_first else one + yes))
    assert load_bytes(content) == {1: "one", IdentityKey(True): "yes"}


def test_true_and_two_are_no_list(load_bytes):
    assert load_bytes(table(1, boolean(True), AFTER, number(2), AFTER)) == {
        True: "after",
        2: "after",
    }


def test_a_list_can_be_a_key_inside_itself(load_bytes):
    outer = load_bytes(sequence(1, table(2, ints(3, 1), AFTER)))
    assert isinstance(outer, list)
    assert outer[0] == {IdentityKey(outer): "after"}


def test_a_large_table_of_mixed_values(round_trip):
    kinds = [7, "a", -0.0, "é", b"\xff", 0.5, -3, math.nan, False, {}]
    value = {f"key{n}": n for n in range(10_000)} | dict(enumerate(kinds * 3))
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize("key", [number(math.nan), ints(0)])
def test_impossible_keys(load_bytes, key):
    with pytest.raises(MigrateError, match="nil or NaN as a key"):
        load_bytes(table(1, key, AFTER))


def test_numbered_fields_stay_a_dict(load_bytes):
    assert load_bytes(header(1, "lab.Row") + sequence(2, AFTER)).fields == {1: "after"}


def test_indices_need_not_be_consecutive(load_bytes):
    first, second = load_bytes(sequence(10, table(7), ints(3, 7)))
    assert first is second


def test_nesting_up_to_the_limit(load_bytes):
    def nested(levels):
        return b"".join(ints(3, n + 1, 1) + number(1) for n in range(levels)) + AFTER

    value = load_bytes(nested(MAX_NESTING))
    for _ in range(MAX_NESTING):
        (value,) = value
    assert value == "after"
    with pytest.raises(MigrateError, match=f"more than {MAX_NESTING} levels"):
        load_bytes(nested(MAX_NESTING + 1))


def test_timer_has_no_body(load_bytes, round_trip):
    timer, after = round_trip(load_bytes(sequence(1, header(2, "torch.Timer"), AFTER)))
    assert (timer.typename, timer.fields, after) == ("torch.Timer", {}, "after")


def test_atomic_counter(load_bytes, round_trip):
    assert round_trip(load_bytes(header(1, "tds.AtomicCounter") + longs(41)))["value"] == 41


def test_multi_cuda_tensor(load_bytes, round_trip):
    body = table(3) + number(1) + number(2) + float_tensor(4, [1, 2])
    multi, after = round_trip(
        load_bytes(sequence(1, header(2, "torch.MultiCudaTensor") + body, AFTER))
    )
    assert (multi.extras, multi["tensors"][0].tolist(), after) == ([2], [1, 2], "after")


@pytest.mark.parametrize("size", [2540, 2544])
def test_generator_from_a_32_bit_machine(load_bytes, size):
    state = (bytes(range(1, 255)) * 10).ljust(size, b"\0")
    generator, after = load_bytes(sequence(1, header(2, "torch.Generator") + state, AFTER))
    assert (generator["state"], after) == (state, "after")


def test_type_6_function_with_an_index(load_bytes):
    function = ints(6, 2) + text(b"\x1bLJ\x01code") + sequence(3, number(5))
    first, second = load_bytes(sequence(1, function, ints(6, 2)))
    assert first is second
    assert (first.bytecode, first.upvalues) == (b"\x1bLJ\x01code", [5])


def test_a_tensor_needs_a_storage_of_its_type(load_bytes):
    content = header(1, "torch.DoubleTensor") + ints(1) + longs(1, 1, 1) + float_storage(2, [1, 2])
    with pytest.raises(MigrateError, match="storage of its type"):
        load_bytes(content)


def test_a_shape_that_overflows_is_refused(load_bytes):
    layout = ints(2) + longs(2**40, 2**40, 0, 0, 1)
    with pytest.raises(MigrateError, match="larger than any tensor"):
        load_bytes(header(1, "torch.FloatTensor") + layout + float_storage(2, [1]))


def test_the_default_device_is_ignored():
    with torch.device("meta"):
        values = migrate.load(GOOD / "ascii_values.t7")
    assert {v.device.type for v in values.values() if torch.is_tensor(v)} == {"cpu"}


class TestWidthOfLongs:
    @pytest.mark.parametrize("name", ["nn_sequential.t7", "tensor_empty.t7", "storages.t7"])
    def test_no_cut_of_a_file_loads(self, load_bytes, name):
        content = (GOOD / name).read_bytes()
        for size in range(1, len(content)):
            with pytest.raises(MigrateError, match=f"cut short at byte {size}"):
                load_bytes(content[:size])

    def test_half_a_count_is_not_taken_for_an_element(self, load_bytes):
        with pytest.raises(MigrateError, match="cut short"):
            load_bytes(float_storage(1, [1, 2, 3])[:-4])

    def test_a_narrow_tensor_may_start_with_zero(self, load_bytes):
        assert load_bytes(float_tensor(1, [0, 1, 2], width=4)).tolist() == [0, 1, 2]

    def test_a_cut_narrow_file_is_called_cut(self, load_bytes):
        with pytest.raises(MigrateError, match="declares 3 elements and 2 remain"):
            load_bytes(float_tensor(1, [1, 2, 3], width=4)[:-2])

    def test_several_narrow_values(self, load_bytes):
        with pytest.warns(migrate.MigrateWarning, match="unread"):
            assert load_bytes(float_tensor(1, [1, 2], width=4) + AFTER).tolist() == [1, 2]


class TestLineEnds:
    def test_converted_model_is_refused(self):
        with pytest.raises(MigrateError, match="CRLF"):
            migrate.load(BAD / "eol_converted.t7")

    def test_conversion_inside_the_last_storage_is_refused(self, load_bytes):
        content = float_tensor(1, [*struct.unpack("<f", b"ab\n?"), 0])
        with pytest.raises(MigrateError, match="CRLF"):
            load_bytes(content.replace(b"\n", b"\r\n"))

    def test_converted_checkpoint_is_refused(self, load_bytes):
        with pytest.raises(MigrateError, match="CRLF"):
            load_bytes((GOOD / "py3_state_dict.pth").read_bytes().replace(b"\n", b"\r\n"))

    def test_ascii_converted_in_part_is_refused(self, load_bytes):
        with pytest.raises(MigrateError, match="change from LF to CRLF"):
            load_bytes(b"2\n3\r\nabc\r\n")

    def test_a_string_may_hold_its_own_crlf(self, load_bytes):
        assert load_bytes(string(b"a\r\nb")) == "a\r\nb"


@pytest.mark.parametrize(
    ("content", "expected"),
    [(number(1) + b"\0", 1), (b"1\n2.5\n\n\n", 2.5), (b"\xef\xbb\xbf1\r\n2.5\r\n", 2.5)],
)
def test_padding_is_no_cause_for_a_warning(load_bytes, content, expected):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert load_bytes(content) == expected


class TestAscii:
    def test_numbers_of_other_runtimes(self, load_bytes):
        elements = b"0000000001.5 -000000002.5 1.#INF -1.#INF -1.#IND 1.#QNAN -nan(ind)"
        loaded = load_bytes(ascii_storage(b"torch.DoubleStorage", 7, elements))
        assert repr(loaded.tolist()) == "[1.5, -2.5, inf, -inf, nan, nan, nan]"

    def test_a_storage_longer_than_one_batch(self, load_bytes):
        elements = b" ".join(b"%d" % n for n in range(300_000))
        loaded = load_bytes(ascii_storage(b"torch.IntStorage", 300_000, elements))
        assert torch.equal(loaded, torch.arange(300_000, dtype=torch.int32))

    def test_raw_cuda_halves(self, load_bytes):
        content = ascii_storage(b"torch.CudaHalfStorage", 2, struct.pack("<2e", 1.5, -2))
        assert load_bytes(content).tolist() == [1.5, -2]

    def test_an_element_out_of_range_is_refused(self, load_bytes):
        with pytest.raises(MigrateError, match="invalid number"):
            load_bytes(ascii_storage(b"torch.ShortStorage", 1, b"40000"))

    @pytest.mark.parametrize(
        ("content", "value"),
        [
            (b"1\n12", 12),
            (ascii_storage(b"torch.IntStorage", 2, b"1 234")[:-1], [1, 234]),
            (ascii_storage(b"torch.FloatStorage", 3, b"1 2 3")[:-1], [1, 2, 3]),
        ],
    )
    def test_the_last_number_needs_no_line_end(self, load_bytes, content, value):
        with pytest.warns(migrate.MigrateWarning, match="no line end follows"):
            assert torch.as_tensor(load_bytes(content)).tolist() == value

    @pytest.mark.parametrize(
        "content",
        [
            b"1\n",
            b"1\n1e-",
            ascii_storage(b"torch.IntStorage", 3, b"1 234")[:-1],
            ascii_storage(b"torch.FloatStorage", 2, b"1 2e-")[:-1],
        ],
    )
    def test_a_cut_in_the_last_number(self, load_bytes, content):
        with pytest.raises(MigrateError, match="cut short"):
            load_bytes(content)
