"""What Lua's operators do to values. `and` and `or` may skip code, so the evaluator has them."""

from typing import Any

from migrate.lua.translate import memory, numbers, operations, tables
from migrate.lua.translate.code import Untranslatable, code, node_of
from migrate.lua.translate.context import Context
from migrate.lua.translate.values import Number, Ref, Sizes, Text


def truth(cx: Context, value: Any) -> Any:
    value = cx.evaluator.usable(value)
    if isinstance(value, Number) and numbers.is_truth(value):
        return numbers.decided(cx, value) if numbers.is_fixed(value) else value
    return value is not None and value is not False


def unary(cx: Context, sign: str, value: Any) -> Any:
    if sign == "not":
        test = truth(cx, value)
        return numbers.negation(test) if isinstance(test, Number) else not test
    if sign == "-":
        return binary(cx, "*", -1, value)
    if isinstance(value, Ref):
        return operations.call(cx, "size", True, [value])[0]
    cx.asked_rank |= isinstance(value, Sizes)
    return (
        len(value)
        if isinstance(value, str)
        else tables.length(cx, value.items if isinstance(value, Sizes) else value)
    )


def binary(cx: Context, sign: str, a: Any, b: Any) -> Any:
    if isinstance(a, Text) or isinstance(b, Text):
        if sign not in ("==", "~="):
            raise Untranslatable(f"`{sign}` is used on a text that it has read")
        return tables.from_python(cx, code(f"{{0}} {sign.replace('~', '!')} {{1}}", a, b))
    if sign == "..":
        return "".join(
            x if isinstance(x, str) else f"{numbers.fixed(cx, x, 'a text'):.14g}" for x in (a, b)
        )
    if sign in ("==", "~=") and not (isinstance(a, Number) or isinstance(b, Number)):
        cx.asked_types += [x for x, other in ((a, b), (b, a)) if other is not None]
        is_equal = (a == b) and isinstance(a, bool) == isinstance(b, bool)
        return is_equal == (sign == "==")
    if sign in ("==", "~=", "<", "<=", ">", ">="):
        return numbers.compare(cx, sign.replace("~", "!"), a, b)
    if not (isinstance(a, Ref) or isinstance(b, Ref)):
        return numbers.arithmetic(cx, sign.replace("^", "**"), a, b)
    if sign == "*" and isinstance(a, Ref) and isinstance(b, Ref):
        is_dot = len(memory.shape_of(a)) == 1
        return operations.call(cx, "dot" if is_dot else "mm", False, [a, b])[0]
    if not isinstance(a, Ref):
        if sign == "-":
            return memory.ref_to(
                memory.held(
                    cx,
                    code("{0} - {1}", node_of(a), memory.value_of(cx, b)),
                    memory.shape_of(b),
                )
            )
        a, b = b, a
    name = {"+": "add", "-": "csub", "*": "mul", "/": "div", "%": "remainder"}.get(sign, sign)
    return operations.call(cx, name, False, [a, b])[0]
