"""What torch's operations give, as far as the rules need to know."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from migrate.codemods.changes import Change
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.index.values import (
    ARRAY,
    FLOAT,
    INT,
    NUMBER,
    SIZE,
    TENSOR,
    UNKNOWN,
    Dtype,
    Value,
    join,
    sequence,
)
from migrate.codemods.versions import TorchVersion


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_DTYPES: dict[str, Dtype] = {
    **dict.fromkeys(words("float double half float16 float32 float64 float_"), "float"),
    **dict.fromkeys(words("long int short char int8 int16 int32 int64 int_"), "int"),
    **dict.fromkeys(words("byte uint8"), "byte"),
    "bool": "mask",
}
CASTS = words("float double half long int short char byte bool")
COMPARISONS = words("eq ne lt le gt ge isnan isinf isfinite")
_TRANSPOSES = words("t transpose permute")
_MOVES = words("cuda cpu clone pin_memory share_memory contiguous")
_ELEMENTWISE = words(
    "abs neg clamp clamp_min clamp_max sign floor ceil round trunc relu masked_fill masked_scatter "
    "fill zero copy scatter scatter_add index_fill index_add index_copy cumsum cumprod triu tril "
    "uniform normal random bernoulli remainder fmod addcmul addcdiv dropout"
)
_FLOAT_ELEMENTWISE = words(
    "exp log log1p sqrt rsqrt sigmoid tanh sin cos tan softmax log_softmax reciprocal softplus "
    "elu selu leaky_relu normalize batch_norm"
)
_SAME_RANK = words("index_select gather narrow flip cat pad")
_SIZED = words("view reshape expand repeat resize")
_LIKE = words("view_as expand_as reshape_as resize_as")
_ARITHMETIC: dict[str, type[ast.operator]] = {
    "add": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "div": ast.Div,
    "pow": ast.Pow,
}
_FIXED_RANK = {"mm": 2, "addmm": 2, "spmm": 2, "ger": 2, "bmm": 3, "mv": 1, "masked_select": 1}
_FIXED_RANK |= {"dot": 0, "trace": 0, "dist": 0, "det": 0, "take": 1}
# Where `dim` stands among a reduction's arguments, after the tensor.
REDUCTIONS = dict.fromkeys(words("sum mean prod std var max min median mode"), 0)
REDUCTIONS |= {"norm": 1, "kthvalue": 1}
_WITH_INDICES = words("max min median mode kthvalue")
_COUNTS = words("dim ndimension numel nelement")
_FLOAT_FACTORIES = words("zeros ones empty rand randn")
# pandas has these too.
OF_TABLES = words("eq ne lt le gt ge pow")
# No list, string or array has these, so whatever they are called on is a tensor.
TORCH_ONLY = (
    CASTS
    | _LIKE
    | words(
        "cuda t permute unsqueeze contiguous type_as topk masked_fill masked_fill_ masked_select "
        "index_select sigmoid eq ne lt le gt ge mm bmm clamp numel nelement detach backward "
        "requires_grad_ zero_ fill_ copy_ add_ mul_ sub_ div_ pow dim view"
    )
)


@dataclass(frozen=True)
class Arguments:
    """The arguments of a call, without the tensor that it works on."""

    nodes: list[ast.expr]
    keywords: dict[str | None, ast.expr]
    value_of: Callable[[ast.expr], Value]

    def node(self, position: int, keyword: str = "") -> ast.expr | None:
        return self.nodes[position] if position < len(self.nodes) else self.keywords.get(keyword)

    def value(self, position: int, keyword: str = "") -> Value:
        node = self.node(position, keyword)
        return self.value_of(node) if node else UNKNOWN

    def rank(self) -> int | None:
        """How many sizes the arguments spell, as `(2, 3)` or as `2, 3`."""
        if any(isinstance(node, ast.Starred) for node in self.nodes):
            return None
        if len(self.nodes) != 1:
            return len(self.nodes) or None
        only = self.value(0)
        return 1 if only.kind == "int" else len(only.items) if only.items else None

    def dtype(self, default: Dtype | None) -> Dtype | None:
        if "out" in self.keywords:
            return self.value_of(self.keywords["out"]).dtype
        if given := self.keywords.get("dtype"):
            return dtype_named(last_name(given))
        return None if None in self.keywords else default


def dtype_named(name: str) -> Dtype | None:
    """From `long`, `int64` or `LongTensor`."""
    return _DTYPES.get(name.rpartition(".")[2].removesuffix("Tensor").lower())


def arithmetic(operator: type[ast.operator], a: Value, b: Value, floors: bool | None) -> Value:
    """`floors` says whether `/` between Python integers gives an integer."""
    if a.is_number and b.is_number:
        if a.kind == "float" or b.kind == "float" or (operator is ast.Div and floors is False):
            return FLOAT
        is_exact = a.kind == b.kind == "int" and (operator is not ast.Div or floors)
        return INT if is_exact else NUMBER
    if a.kind == "str" or (a.kind == "sequence" and operator is ast.Mult):
        return replace(a, items=None, element=a.item())
    if a.kind == b.kind == "sequence":
        if a.items is not None and b.items is not None:
            return sequence(*a.items, *b.items)
        return Value("sequence", element=join([a.item(), b.item()]))
    result = broadcast(a, b)
    if result.is_tensor:
        return replace(result, dtype=_result_dtype(operator, a, b))
    if a.is_float or b.is_float:
        return replace(result, dtype="float")
    is_whole = {a.dtype or a.kind, b.dtype or b.kind} == {"int"}
    return replace(
        result, dtype="int" if is_whole and (operator is not ast.Div or floors) else None
    )


def broadcast(a: Value, b: Value) -> Value:
    kinds = {a.kind, b.kind}
    ranks = [0 if value.is_number else value.rank for value in (a, b)]
    grads = {False if value.is_number else value.needs_grad for value in (a, b)}
    may_be_number = all(not value.is_always_tensor for value in (a, b)) and (
        a.may_be_number or b.may_be_number
    )
    return Value(
        "tensor" if "tensor" in kinds else "array" if "array" in kinds else "unknown",
        rank=None if None in ranks else max(rank or 0 for rank in ranks),
        transposed=a.transposed or b.transposed,
        needs_grad=True if True in grads else None if None in grads else False,
        is_data=a.is_data or b.is_data,
        is_column=(a.is_column or a.is_number) and (b.is_column or b.is_number),
        may_be_number=may_be_number,
        is_zero=may_be_number and all(v.is_zero for v in (a, b) if v.may_be_number),
    )


def _result_dtype(operator: type[ast.operator], a: Value, b: Value) -> Dtype | None:
    dtypes = {value.dtype for value in (a, b) if not value.is_number}
    if "float" in dtypes or a.kind == "float" or b.kind == "float":
        return "float"
    if operator in (ast.BitAnd, ast.BitOr, ast.BitXor, ast.Mult) and len(dtypes) == 1:
        only = next(iter(dtypes))
        return "byte" if only == "mask" and (a.is_number or b.is_number) else only
    if None in dtypes:
        return None
    return "int" if "int" in dtypes else "byte"


def method(name: str, x: Value, arguments: Arguments, torch: TorchVersion) -> Value:
    """The result of `x.name(...)`, which is also that of `torch.name(x, ...)`."""
    result = _by_default(name, x, arguments, torch)
    if result.kind in ("tensor", "array", "unknown"):
        return replace(result, dtype=arguments.dtype(result.dtype))
    return result


def _by_default(name: str, x: Value, arguments: Arguments, torch: TorchVersion) -> Value:
    if x.kind == "unknown" and (name in TORCH_ONLY or "dim" in arguments.keywords):
        x = replace(x, kind="tensor")
    if x.may_be_number:  # which has no such method
        x = replace(x, may_be_number=False, is_zero=False)
    if name in ("requires_grad_", "detach"):
        return replace(x, needs_grad=name != "detach")
    if name.endswith("_") and name[:-1] in _ARITHMETIC and x.is_tensor:
        return replace(x, needs_grad=x.needs_grad or None)
    name = name.removesuffix("_")
    if name in REDUCTIONS or name in ("argmax", "argmin", "any", "all"):
        return _reduced(name, x, arguments, torch)
    return (
        _as_python(name, x)
        or _retyped(name, x, arguments)
        or _reshaped(name, replace(x, is_column=_is_column(name, x, arguments)), arguments)
        or _computed(name, x, arguments)
        or UNKNOWN
    )


def _as_python(name: str, x: Value) -> Value | None:
    if name == "size":
        return shape_of(x)
    if name == "item":
        return x.as_number()
    if name == "numpy":
        return replace(ARRAY, dtype=x.dtype, rank=x.rank)
    return Value("sequence") if name == "tolist" else None


def is_count(name: str, arguments: Arguments) -> bool:
    """Whether a method gives an integer, whatever it is called on."""
    return name in _COUNTS or (name == "size" and bool(arguments.nodes))


def shape_of(x: Value) -> Value:
    return sequence(*[INT] * x.rank) if x.rank else SIZE


def _retyped(name: str, x: Value, arguments: Arguments) -> Value | None:
    if name in CASTS:
        return replace(x, dtype=_DTYPES[name])
    if name in COMPARISONS:
        both = broadcast(x, arguments.value(0, "other") if arguments.nodes else INT)
        return replace(both, dtype="mask", needs_grad=False)
    if name == "type_as":
        return replace(x, dtype=arguments.value(0).dtype)
    if name in ("type", "astype", "to") and (first := arguments.node(0, "dtype")):
        spelled = literal(first) if isinstance(first, ast.Constant) else last_name(first)
        given = arguments.value_of(first)
        dtype = dtype_named(str(spelled)) or dtype_named(str(given.cls)) or given.dtype
        is_device = given.kind == "str" or given.cls == "torch.device" or spelled == "device"
        keeps = name == "to" and is_device and len(arguments.nodes) == 1
        return replace(x, dtype=arguments.dtype(x.dtype if keeps else dtype))
    if name in ("new", "new_zeros", "new_ones", "new_empty") and x.may_be_tensor:
        return Value(x.kind, arguments.dtype(x.dtype), needs_grad=False)
    return None


def _is_column(name: str, x: Value, arguments: Arguments) -> bool:
    last = literal(arguments.nodes[-1]) if arguments.nodes else None
    if name == "unsqueeze":
        return last == -1 or (last == x.rank and x.rank is not None)
    if name == "gather":
        return arguments.value(1, "index").is_column
    return last == 1 if name in ("view", "reshape") else name in _MOVES and x.is_column


def _reshaped(name: str, x: Value, arguments: Arguments) -> Value | None:
    if name in _TRANSPOSES:
        return replace(x, transposed=True, rank=2 if name == "t" else x.rank)
    if name in _MOVES:
        return replace(x, transposed=x.transposed and name != "contiguous")
    if name in _SIZED:
        rank = arguments.rank() if x.is_tensor else None
        return replace(x, rank=rank, transposed=x.transposed and name == "expand")
    if name in _LIKE:
        return replace(
            x, rank=arguments.value(0).rank, transposed=name == "expand_as" and x.transposed
        )
    if name == "unsqueeze":
        return replace(x, rank=None if x.rank is None else x.rank + 1)
    if name == "flatten" and x.is_tensor and len(arguments.nodes) < 2 and not arguments.keywords:
        start = literal(arguments.nodes[0]) if arguments.nodes else 0
        return replace(x, rank={0: 1, 1: 2}.get(start) if isinstance(start, int) else None)
    if name in ("squeeze", "diag", "stack", "flatten"):
        return replace(x, rank=None)
    if name in ("chunk", "split") and x.is_tensor:
        return Value("sequence", element=x)
    return x if name in _SAME_RANK else None


def _computed(name: str, x: Value, arguments: Arguments) -> Value | None:
    if name in ("cumsum", "cumprod") and x.dtype not in ("float", None):
        x = replace(x, dtype="int")
    if name in _ELEMENTWISE:
        has_source = any(not arguments.value_of(node).is_number for node in arguments.nodes)
        return replace(x, needs_grad=x.needs_grad or None) if has_source else x
    if name in _FLOAT_ELEMENTWISE:
        return replace(x, dtype="float")
    if name in _ARITHMETIC and x.is_tensor:
        return arithmetic(_ARITHMETIC[name], x, arguments.value(0, "other"), None)
    if name in _FIXED_RANK and x.is_tensor:
        return Value("tensor", x.dtype or arguments.value(0).dtype, _FIXED_RANK[name])
    if name in ("topk", "sort") and x.is_tensor:
        return sequence(x, Value("tensor", "int", x.rank, x.transposed, False))
    if name in ("nonzero", "multinomial", "argsort") and x.is_tensor:
        return Value("tensor", "int", 2 if name == "nonzero" else x.rank, needs_grad=False)
    return None


def _reduced(name: str, x: Value, arguments: Arguments, torch: TorchVersion) -> Value:
    position = REDUCTIONS.get(name, 0)
    dim = arguments.node(position, "dim") or arguments.keywords.get("axis")
    dtype = x.dtype
    if name.startswith("arg") or (name in ("sum", "prod") and dtype not in ("float", None)):
        dtype = "int"
    elif name in ("mean", "std", "var", "norm"):
        dtype = "float"
    has_star = any(isinstance(node, ast.Starred) for node in arguments.nodes)
    if has_star or not arguments.keywords.keys().isdisjoint((None, "other")):
        return UNKNOWN
    if dim is None:
        return Value(x.kind, dtype, 0, needs_grad=x.needs_grad, is_data=x.is_data)
    axis = arguments.value_of(dim)
    if name in ("max", "min") and axis.kind != "int" and "dim" not in arguments.keywords:
        return replace(broadcast(x, axis), dtype=dtype) if axis.is_tensor else UNKNOWN
    keep = arguments.node(position + 1, "keepdim")
    kept = literal(keep) if keep else bool(torch.predates(Change.KEPT_AXIS))
    rank = x.rank if kept is True else x.rank - 1 if kept is False and x.rank else None
    result = Value(x.kind, dtype, rank if axis.kind == "int" else None, needs_grad=x.needs_grad)
    result = replace(result, is_data=x.is_data)
    if name not in _WITH_INDICES or x.kind == "array":
        return result
    # In a file that uses torch, `x.max(1)[1]` is nearly always indices, not an array's element.
    indices = Value("tensor" if x.is_tensor else "unknown", "int", result.rank, needs_grad=False)
    return sequence(result, replace(indices, is_data=x.is_data))


def function(name: str, arguments: Arguments, torch: TorchVersion) -> Value:
    """The result of `torch.name(...)` or `torch.nn.functional.name(...)`."""
    if made := _made(name, arguments, torch):
        wanted = arguments.keywords.get("requires_grad")
        grad = literal(wanted) if wanted else False
        dtype = arguments.dtype(made.dtype)
        return replace(made, dtype=dtype, needs_grad=grad if isinstance(grad, bool) else None)
    if is_count(name, arguments):
        return INT
    if name == "Size":
        return SIZE
    if is_loss(name):
        return Value("tensor", "float", 0 if reduces(arguments.keywords, arguments.nodes) else None)
    if name in REDUCTIONS and any(isinstance(node, ast.Starred) for node in arguments.nodes):
        return UNKNOWN
    first = arguments.value(0, "input")
    if name in ("cat", "stack"):
        first = replace(first.item(), transposed=False)
    if name == "where":
        return replace(join([arguments.value(1), arguments.value(2)]), kind="tensor", rank=None)
    rest = replace(arguments, nodes=arguments.nodes[1:])
    return method(name, replace(first, kind="tensor", items=None, element=None), rest, torch)


def _made(name: str, arguments: Arguments, torch: TorchVersion) -> Value | None:
    if name.endswith("Tensor"):
        is_data = len(arguments.nodes) == 1 and not arguments.value(0).is_number
        rank = _depth(arguments.nodes[0], arguments.value(0)) if is_data else arguments.rank()
        return Value("tensor", dtype_named(name) or "float", rank)
    if name in ("tensor", "as_tensor", "from_numpy") and arguments.nodes:
        first = arguments.value(0)
        return Value("tensor", innermost_dtype(first), _depth(arguments.nodes[0], first))
    if name in _FLOAT_FACTORIES:
        return Value("tensor", "float", arguments.rank())
    if name.endswith("_like"):
        first = arguments.value(0)
        return Value("tensor", first.dtype, first.rank, first.transposed)
    if name == "arange":
        limits = {arguments.value_of(node).kind for node in arguments.nodes}
        was_float = "float" in limits or torch.predates(Change.INTEGER_ARANGE)
        is_int = limits == {"int"} and was_float is False
        return Value("tensor", "float" if was_float else "int" if is_int else None, 1)
    if name in ("linspace", "logspace", "range", "eye"):
        return Value("tensor", "float", 2 if name == "eye" else 1)
    if name == "randperm":
        return Value("tensor", "int", 1)
    return TENSOR if name in ("full", "randint") else None


def _depth(node: ast.expr, value: Value) -> int | None:
    if isinstance(node, ast.List | ast.Tuple):
        inner = _depth(node.elts[0], value.item(0)) if node.elts else 0
        return None if inner is None else inner + 1
    if value.kind == "sequence" and isinstance(node, ast.Name | ast.ListComp):
        return 1 if value.item().is_number else None
    return 0 if value.is_number else value.rank


def innermost_dtype(value: Value) -> Dtype | None:
    if value.kind == "sequence":
        found = {innermost_dtype(item) for item in value.items or [value.item()]}
        return "float" if "float" in found else "int" if found == {"int"} else None
    return "int" if value.kind == "int" else "float" if value.kind == "float" else value.dtype


def was_number(result: Value, torch: TorchVersion) -> bool:
    """Whether a full reduction gave a Python number, as it did for what was no Variable."""
    has_no_gradient = result.is_integer_tensor or result.needs_grad is False
    return bool(
        result.is_tensor and result.rank == 0 and result.is_data and has_no_gradient
    ) and bool(torch.predates(Change.PYTHON_NUMBERS))


def is_loss(name: str) -> bool:
    return name.endswith(("Loss", "Loss2d", "_loss", "kl_div")) or "cross_entropy" in name


def reduces(keywords: dict[str | None, ast.expr], positional: Sequence[ast.expr] = ()) -> bool:
    """Whether a loss with these arguments gives a single number."""
    flags = [flag for flag in map(literal, positional) if isinstance(flag, bool | str)]
    if "none" in flags or flags[1:] == [False]:  # `reduce` comes after `size_average`
        return False
    options = [literal(keywords[name]) for name in ("reduce", "reduction") if name in keywords]
    if isinstance(chosen := keywords.get("reduction"), ast.IfExp):
        options = [literal(chosen.body), literal(chosen.orelse)]
    return None not in keywords and not {False, "none", ...} & set(options)


def layer(instance: Value, x: Value) -> Value:
    """The result of calling a `torch.nn` module, or a function that a layer stands for."""
    name = str(instance.cls).rpartition(".")[2]
    if name == "Sequential" and instance.items:
        for item in instance.items:
            x = layer(item, x) if item.is_instance_of("torch.nn.") else TENSOR
        return x
    if is_loss(name):
        return Value("tensor", "float", instance.rank)
    plain = name.lower().replace("_", "")
    if plain.startswith(("lstm", "gru", "rnn", "dataparallel", "sequential")):
        return UNKNOWN
    keeps_rank = ("conv", "pool", "norm", "elu", "dropout", "linear", "softmax", "tanh", "sigmoid")
    rank = x.rank if any(part in plain for part in keeps_rank) else None
    if plain.startswith("conv") and plain.endswith(("1d", "2d", "3d")):
        rank = int(plain[-2]) + 2
    elif plain in ("batchnorm2d", "batchnorm3d"):
        rank = x.rank or int(plain[-2]) + 2
    is_column = instance.is_column if plain == "linear" else x.is_column and is_pointwise(name)
    return Value("tensor", "float", rank, x.transposed and plain != "linear", is_column=is_column)


def is_pointwise(layer: str) -> bool:
    return any(part in layer.lower() for part in ("elu", "dropout", "tanh", "sigmoid", "softplus"))
