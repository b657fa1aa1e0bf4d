"""Since PyTorch 0.4 the name of a module or a parameter cannot hold a dot."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import origins
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.registry import Example, rule, unless_current

_PLACEHOLDER = re.compile(r"%[^a-zA-Z%]*[a-zA-Z]|\{[^{}]*\}")
EXPECT_OWN_KEYS = '''
def _expect_own_keys(module, found):
    """`load_state_dict` loads a layer with a dotted name, and then calls its keys unexpected."""
    own = tuple('.' + key for key in module.state_dict())
    keys = found.unexpected_keys
    keys[:] = [key for key in keys if not ('.' + key).endswith(own)]
'''
ADD_MODULE = '''
def _add_module(parent, name, module):
    """Takes a name with a dot, which the keys of saved weights have too."""
    setattr(parent, name, module)
    parent.register_load_state_dict_post_hook(_expect_own_keys)
'''
_SEQUENTIAL = """
def _sequential(layers):
    sequence = {torch}.nn.Sequential()
    for name, layer in layers.items():
        _add_module(sequence, name, layer)
    return sequence
"""
_ADVICE = "Rename it, and the keys of any saved weights with it."


@rule(
    "API026",
    Example("block.register_buffer('norm.mean', torch.zeros(3))"),
    when=unless_current,
    prefilter=("add_module", "OrderedDict", "register_"),
)
def check(file: File) -> Iterator[Match]:
    """A dot in the name of a module, a parameter or a buffer, as in `add_module('norm.1', norm)`.

    With `--unsafe-fixes` a module keeps its name through a short helper, so that old weights load
    and new ones are saved under the same keys. `get_submodule` and slices of a `Sequential` cannot
    reach such a module.
    """
    message = Change.DOTTED_NAMES.description
    for call, method in file.method_calls("add_module", "register_buffer", "register_parameter"):
        name = call.args[0] if call.args else keyword(call, "name")
        if not name or not _has_dot(file, name) or file.project.has_method(method.attr):
            continue
        if (
            method.attr == "add_module"
            and last_name(getattr(method.value, "func", None)) != "super"
        ):
            arguments = ", ".join(map(file.code, [method.value, *file.arguments(call)]))
            edit = file.replace(call, f"{_adder(file)}({arguments})")
            yield Match(call, message, [edit], unsafe=True)
        else:
            yield Match(call, f"{message} {_ADVICE}")
    for table, _ in file.calls("collections.OrderedDict"):
        if any(_has_dot(file, key) for key in _keys(file, table)):
            yield from _tables_of_layers(file, table, message)


def _tables_of_layers(file: File, table: ast.Call, message: str) -> Iterator[Match]:
    for read in file.reads_of(table):
        call = file.module.parent(read)
        if not isinstance(call, ast.Call) or call.args != [read]:
            continue
        if file.name(call.func) == "torch.nn.Sequential":
            _adder(file)
            edit = file.replace(call.func, file.imports.torch_helper("_sequential", _SEQUENTIAL))
            yield Match(call, message, [edit], unsafe=True)
        elif last_name(call.func) == "__init__" and _is_in_sequential(file, call):
            yield Match(call, f"{message} {_ADVICE}")


def _is_in_sequential(file: File, node: ast.AST) -> bool:
    cls = file.module.enclosing(node, ast.ClassDef)
    return bool(cls and "torch.nn.Sequential" in map(file.name, cls.bases))


def _adder(file: File) -> str:
    file.imports.helper("_expect_own_keys", EXPECT_OWN_KEYS)
    return file.imports.helper("_add_module", ADD_MODULE)


def _keys(file: File, table: ast.Call) -> Iterator[ast.expr]:
    """Those of the pairs that it is made from, and those that are assigned to later."""
    module = file.module
    for argument in table.args:
        lists = origins(module, argument)
        appends = [
            module.call_of(module.parent(read)) for made in lists for read in file.reads_of(made)
        ]
        for holder in [*lists, *filter(None, appends)]:
            pairs = (node for node in ast.walk(holder) if isinstance(node, ast.Tuple))
            yield from (pair.elts[0] for pair in pairs if len(pair.elts) == 2)
    for read in file.reads_of(table):
        if isinstance(step := module.step_from(read), ast.Subscript):
            yield step.slice


def _has_dot(file: File, name: ast.expr) -> bool:
    return any("." in _fixed_text(origin) for origin in origins(file.module, name))


def _fixed_text(node: ast.expr) -> str:
    """The text that a string holds whatever is formatted into it."""
    match node:
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _fixed_text(left) + _fixed_text(right)
        case (
            ast.BinOp(left=form, op=ast.Mod())
            | ast.Call(func=ast.Attribute(value=form, attr="format"))
        ):
            return _PLACEHOLDER.sub("", _fixed_text(form))
        case ast.JoinedStr(values=parts):
            return "".join(map(_fixed_text, parts))
    return text if isinstance(text := literal(node), str) else ""
