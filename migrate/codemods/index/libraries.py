"""What calls into torch, numpy and the standard library give."""

import ast
from dataclasses import replace

from migrate.codemods.index import tensors
from migrate.codemods.index.module import ParsedModule, last_name, literal
from migrate.codemods.index.tensors import Arguments
from migrate.codemods.index.values import (
    ARRAY,
    FLOAT,
    INT,
    NUMBER,
    STR,
    UNKNOWN,
    Value,
    join,
    join_given,
    sequence,
)
from migrate.codemods.versions import TorchVersion

_BUILTINS = {"len": INT, "int": INT, "ord": INT, "float": FLOAT, "str": STR, "repr": STR}
_CLOCKS = ("time.time", "time.clock", "time.perf_counter", "timeit.default_timer")


def result(name: str, arguments: Arguments, torch: TorchVersion) -> Value:
    package, _, function = name.rpartition(".")
    if name in ("torch.autograd.Variable", "torch.nn.Parameter"):
        return _wrapped(function, arguments)
    if "return_indices" in arguments.keywords:
        return UNKNOWN
    if package == "torch" and function != "device":
        return tensors.function(function, arguments, torch)
    if package == "torch.nn.functional":
        result = tensors.function(function, arguments, torch)
        if result == UNKNOWN:
            return tensors.layer(Value(cls=name), arguments.value(0, "input"))
        return result
    if package == "torch.nn":
        reduces = tensors.reduces(arguments.keywords, arguments.nodes)
        rank = 0 if tensors.is_loss(function) and reduces else None
        layers = arguments.nodes if function == "Sequential" else ()
        items = tuple(map(arguments.value_of, layers))
        is_column = function == "Linear" and literal(arguments.node(1, "out_features")) == 1
        return Value("instance", rank=rank, items=items, cls=name, is_column=is_column)
    if name in ("builtins.dict", "collections.OrderedDict"):
        return _dict(name, arguments)
    if package == "builtins":
        return _builtin(function, arguments)
    if package == "math":
        return NUMBER if function in ("floor", "ceil", "factorial", "gcd") else FLOAT
    if name in _CLOCKS:
        return FLOAT
    if name.startswith("numpy."):
        return _numpy(function, arguments)
    is_class = function[:1].isupper() or package in ("torch", "collections")
    return Value("instance", cls=name) if is_class else UNKNOWN


def _wrapped(wrapper: str, arguments: Arguments) -> Value:
    data = arguments.value(0, "data")
    wanted = arguments.node(1, "requires_grad")
    grad = literal(wanted) if wanted else wrapper == "Parameter"
    return Value(
        "tensor",
        "float" if grad is True else data.dtype,
        data.rank,
        data.transposed,
        grad if isinstance(grad, bool) else None,
        is_column=data.is_column,
    )


def _dict(cls: str, arguments: Arguments) -> Value:
    element = join_given(*(arguments.value_of(v) for key, v in arguments.keywords.items() if key))
    under_any_key = UNKNOWN if None in arguments.keywords else None
    for node in arguments.nodes:
        source = arguments.value_of(node)
        if source.is_dict:
            element = join_given(element, source.element)
            under_any_key = join_given(under_any_key, source.under_any_key)
        elif isinstance(node, ast.List | ast.Tuple) and all(map(_is_named_pair, node.elts)):
            element = join_given(element, *(pair.item(1) for pair in source.items or ()))
        else:
            under_any_key = join_given(under_any_key, source.item().item(1))
    element = join_given(element, under_any_key)
    return Value("instance", cls=cls, element=element, under_any_key=under_any_key)


def _is_named_pair(node: ast.expr) -> bool:
    return isinstance(node, ast.Tuple) and [type(literal(n)) for n in node.elts[:-1]] == [str]


def _builtin(name: str, arguments: Arguments) -> Value:
    if name in _BUILTINS:
        return _BUILTINS[name]
    if name == "range":
        return Value("sequence", element=INT)
    first = arguments.value(0)
    if name in ("list", "tuple", "sorted", "reversed"):
        return Value("sequence", element=first.item())
    if name == "enumerate":
        return Value("sequence", element=sequence(INT, first.item()))
    if name == "zip":
        columns = (arguments.value_of(node).item() for node in arguments.nodes)
        return Value("sequence", element=sequence(*columns))
    if name == "sum" and arguments.node(1, "start"):
        return tensors.arithmetic(ast.Add, first.item(), arguments.value(1, "start"), None)
    if name == "sum" or (name in ("min", "max") and len(arguments.nodes) == 1):
        return first.item()
    if name in ("min", "max", "abs"):
        return join(map(arguments.value_of, arguments.nodes))
    if name in ("iter", "set", "open", "bytearray"):
        return Value("instance", cls=f"builtins.{name}")
    return NUMBER if name == "round" else UNKNOWN


def _numpy(name: str, arguments: Arguments) -> Value:
    if name in ("array", "asarray", "arange"):
        data = sequence(*map(arguments.value_of, arguments.nodes[: 3 if name == "arange" else 1]))
        dtype = tensors.innermost_dtype(data) if name == "arange" or not arguments.node(1) else None
        return replace(ARRAY, dtype=arguments.dtype(dtype))
    if name in ("zeros", "ones", "eye") and not arguments.node(1):
        return replace(ARRAY, dtype=arguments.dtype("float"))
    if name in ("sqrt", "exp", "log", "mean", "std", "linspace", "rand", "randn", "floor", "ceil"):
        return replace(ARRAY, dtype=arguments.dtype("float"))
    dtype = arguments.dtype(tensors.dtype_named(name))
    return replace(ARRAY, dtype=dtype) if name != "load" else UNKNOWN


def option(module: ParsedModule, name: str) -> Value:
    """The type that `add_argument` gave to `args.name`."""
    for node in module.named("add_argument"):
        call = module.call_of(node)
        if call and name in (str(literal(a)).lstrip("-").replace("-", "_") for a in call.args):
            keywords = {keyword.arg: last_name(keyword.value) for keyword in call.keywords}
            if "nargs" not in keywords:
                return _BUILTINS.get(keywords.get("type", ""), UNKNOWN)
    return UNKNOWN
