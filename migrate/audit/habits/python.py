"""Habits of Python 2, and floats that served as integers."""

import ast
from collections.abc import ItemsView, KeysView, ValuesView

import numpy as np

from migrate.audit.calls import Call, Script
from migrate.audit.habits.registry import Remedies, always, habit, python_habit
from migrate.audit.remedies import Convert, FloorDivide, Rename, Replace, Report, Result
from migrate.audit.syntax import Key
from migrate.codemods.changes import Change
from migrate.codemods.index.flow import lineage
from migrate.codemods.index.module import last_name
from migrate.codemods.index.tensors import words

_VIEWS = (range, KeysView, ValuesView, ItemsView)
_ITERATORS = (map, filter, zip)
_GAVE_FLOATS = ("round", "floor", "ceil")
_SIZED = (
    "view reshape narrow expand repeat resize chunk split unfold topk new zeros ones empty rand "
    "randn randperm eye pad new_zeros new_ones Tensor FloatTensor LongTensor builtins.range "
    "numpy.zeros numpy.ones numpy.empty numpy.reshape .reshape random.randint random.sample"
)
# How many of the first parameters of each layer are sizes.
_SIZES_OF_LAYERS = {
    "Linear": 2,
    "Embedding": 2,
    **dict.fromkeys(("LSTM", "GRU", "RNN"), 3),
    **dict.fromkeys(("LSTMCell", "GRUCell", "RNNCell"), 2),
    **{
        f"{name}{rank}d": count
        for name, count in {"Conv": 7, "ConvTranspose": 7, "MaxPool": 4, "AvgPool": 3}.items()
        for rank in (1, 2, 3)
    },
    **{
        f"{name}{rank}d": 1
        for name in ("BatchNorm", "InstanceNorm", "ReflectionPad", "ReplicationPad", "ZeroPad")
        for rank in (1, 2, 3)
    },
}
_SIZE_KEYWORDS = words(
    "in_features out_features in_channels out_channels kernel_size stride padding output_padding "
    "dilation groups num_features num_embeddings embedding_dim input_size hidden_size"
)


def _may_be_python_2(script: Script) -> bool | None:
    """Code without any syntax of Python 2 may still be that, which shows when it raises."""
    if script.is_python_2 is not False:
        return script.is_python_2
    return False if script.torch.predates(Change.PYTHON_2) is False else None


def _had_integer_sizes(script: Script) -> bool | None:
    """The earliest releases took floats, so there a float says nothing of Python."""
    if script.torch.predates(Change.FLOAT_SIZES):
        return script.is_python_2
    return _may_be_python_2(script)


def _is_integer(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "iub"
    return isinstance(value, int)


@python_habit("PY006", "div", when=lambda script: script.floors)
def divided_integers(call: Call) -> Remedies:
    """In Python 2, `/` between integers rounded down: write `//`."""
    node, script = call.place.node, call.place.script
    if isinstance(node, ast.Call) or not all(map(_is_integer, call.arguments)):
        return
    is_cast = last_name(getattr(call.place.parent, "func", None)) == "int"
    if script.floors is None and (
        is_cast or not np.any(np.asarray(call.get(0)) % np.asarray(call.get(1)))
    ):
        return
    sides = filter(None, (call.node((0,)), call.node((1,))))
    parts = (part for side in sides for part in lineage(script.module, side))
    was_float = any(_is_rounding(script.module.parent(part), part) for part in parts)
    yield Report() if was_float else FloorDivide()


def _is_rounding(parent: ast.AST, node: ast.AST) -> bool:
    """Whether a call gave a float in Python 2, and gives an integer now."""
    is_cast = last_name(getattr(parent, "func", None)) == "int"
    return isinstance(node, ast.Call) and last_name(node.func) in _GAVE_FLOATS and not is_cast


def _as_integers(call: Call, keys: list[Key]) -> Remedies:
    wholes = []
    for key in keys:
        if isinstance(call.at(key), float | np.floating):
            if call.node(key) or len(key) != 2 or isinstance(key[1], str):
                yield Convert(key, "int({x})")
            else:
                wholes.append(key[:1])
    for key in dict.fromkeys(wholes):
        yield Convert(key, "tuple(map(int, {x}))")


def _has_numbers(call: Call) -> bool:
    indices = call.parts(1) if call.name in ("getitem", "setitem") else ()
    return all(value is None or isinstance(value, int | float | np.number) for _, value in indices)


@habit(Change.FLOAT_SIZES, f"getitem setitem {_SIZED}", fails=True, harmless=_has_numbers)
@python_habit(
    "PY006", f"getitem setitem {_SIZED}", when=_had_integer_sizes, fails=True, harmless=_has_numbers
)
def float_as_size(call: Call) -> Remedies:
    """This needs an integer, and gets a float: write `int(...)`, or `//` where it is computed."""
    if call.name in ("getitem", "setitem"):
        if isinstance(call.get(0), dict):
            return
        keys = [key for key, _ in call.parts(1)]
    else:
        parts = call.parts(1) if call.name == "pad" else call.parts()
        keys = [key for key, _ in parts if isinstance(key[0], int)]
    yield from _as_integers(call, keys)


@habit(Change.FLOAT_SIZES, " ".join(_SIZES_OF_LAYERS), raises_later=True, harmless=always)
@python_habit(
    "PY006", " ".join(_SIZES_OF_LAYERS), when=_had_integer_sizes, raises_later=True, harmless=always
)
def float_as_size_of_layer(call: Call) -> Remedies:
    """This needs an integer, and gets a float: write `int(...)`, or `//` where it is computed."""
    sizes = {*range(_SIZES_OF_LAYERS[call.name]), *_SIZE_KEYWORDS}
    yield from _as_integers(call, [key for key, _ in call.parts() if key[0] in sizes])


def _has_lists(call: Call) -> bool:
    return isinstance(call.get(0), list)


def _as_lists(call: Call, keys: list[Key]) -> Remedies:
    for key in keys:
        value = call.at(key)
        if isinstance(value, _VIEWS):
            yield Convert(key, "list({x})")
        elif isinstance(value, _ITERATORS):
            yield Convert(key, "list({x})")
            if not isinstance(call.node(key), ast.Call):
                yield Report()  # another use of the same iterator would find it empty


@python_habit(
    "PY005",
    "getitem add mul builtins.len cat stack Tensor FloatTensor LongTensor tensor random.choice "
    "random.sample numpy.concatenate numpy.stack",
    when=_may_be_python_2,
    fails=True,
    harmless=_has_lists,
)
def lazy_sequence(call: Call) -> Remedies:
    """In Python 2 this was a list: put `list(...)` around it where it is made."""
    count = 2 if call.name in ("add", "mul") else 1
    return _as_lists(call, [key for key, _ in call.operands()][:count])


@python_habit(
    "PY005",
    "builtins.map builtins.filter builtins.zip",
    when=lambda script: script.is_python_2 is True,
    harmless=always,
)
def kept_iterator(call: Call) -> Remedies:
    """In Python 2 this was a list, and what keeps it may use it twice: write `list(...)`."""
    module, node = call.place.script.module, call.place.node
    is_kept = isinstance(module.target_of(node), ast.Name | ast.Attribute | ast.Subscript)
    sequences = call.arguments[call.name != "builtins.zip" :]
    # Anything else may be endless, or have come from `imap` for its size.
    is_in_memory = all(isinstance(s, (list, tuple, np.ndarray, *_VIEWS)) for s in sequences)
    if is_in_memory and (is_kept or isinstance(call.place.parent, ast.Return)):
        yield Result("list({x})")


@python_habit("PY002", ".iteritems .iterkeys .itervalues", when=_may_be_python_2, fails=True)
def old_method_of_dict(call: Call) -> Remedies:
    """Python 3's dicts lack this method: leave out the `iter`."""
    if isinstance(call.get(0), dict) and not hasattr(call.get(0), call.name[1:]):
        yield Rename(call.name.removeprefix(".iter"))


@python_habit("PY005", "numpy.array numpy.asarray numpy.mean numpy.sum", harmless=_has_lists)
def lazy_sequence_in_numpy(call: Call) -> Remedies:
    """In Python 2 this was a list: put `list(...)` around it where it is made."""
    if call.arguments and not isinstance(call.get(0), range):
        yield from _as_lists(call, [(0,)])


@habit(
    Change.LOADER_NEXT,
    ".next",
    error=AttributeError,
    harmless=lambda c: hasattr(c.get(0), "__next__"),
)
def next_method(call: Call) -> Remedies:
    """Write `next(iterator)`."""
    if hasattr(call.get(0), "__next__") and not hasattr(call.get(0), "next"):
        yield Replace("next({0})", ((0,),))
