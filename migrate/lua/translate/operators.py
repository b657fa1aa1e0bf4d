"""What Lua's operators do to values. `and` and `or` may skip code, so the evaluator has them."""

from dataclasses import replace

from migrate.lua.ir.expressions import code
from migrate.lua.translate import numbers, tables
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Restart, Untranslatable
from migrate.lua.translate.tensors import rules
from migrate.lua.translate.tensors.contents import emit_value, ref_to, value_of
from migrate.lua.translate.values import (
    Collection,
    Maybe,
    Num,
    Ref,
    Sizes,
    Table,
    Text,
    Truth,
    Unknown,
    Value,
)

_ON_TENSORS = {"+": "add", "-": "csub", "*": "mul", "/": "div", "%": "remainder"}


def truth(cx: Context, value: Value) -> bool | Truth:
    """Whether Lua takes the value for true."""
    value = cx.resolved(value)
    if isinstance(value, Maybe):
        if value.if_tested is not None:
            raise Restart(value.if_tested)
        return value.test
    if isinstance(value, Truth):
        if value in cx.known:
            return cx.known[value]
        is_decided = numbers.is_setting(value) or (cx.choices.unrolls and numbers.can_fix(value))
        return numbers.decided(cx, value) if is_decided else value
    if isinstance(value, Unknown) and not value.is_present:
        raise cx.refusal(value)
    return value is not None and value is not False


def opposite(test: bool | Truth) -> bool | Truth:
    return numbers.negation(test) if isinstance(test, Truth) else not test


def unary(cx: Context, sign: str, operand: Value) -> Value:
    if sign == "not":
        return opposite(truth(cx, operand))
    value = cx.usable(operand)
    if sign == "-":
        return binary(cx, "*", -1, value)
    if isinstance(value, Ref):
        return rules.method(cx, "size", value)
    if isinstance(value, str):
        return len(value.encode())
    if isinstance(value, Sizes):
        cx.asked_rank, value = True, value.table
    if sign != "#" or not isinstance(value, Table | Collection):
        raise Untranslatable(f"`{sign}` is used on something that is no table")
    return tables.length(cx, value)


def binary(cx: Context, sign: str, left: Value, right: Value) -> Value:
    if sign in ("==", "~="):
        found = _equal(cx, cx.resolved(left), cx.resolved(right))
        return found if sign == "==" else opposite(found)
    a, b = cx.usable(left), cx.usable(right)
    if sign == "..":
        return as_text(cx, a) + as_text(cx, b)
    if isinstance(a, Ref) or isinstance(b, Ref):
        return _on_tensors(cx, sign, a, b)
    if not (numbers.is_number(a) and numbers.is_number(b)):
        raise Untranslatable(f"`{sign}` is used on something that is no number")
    if sign in ("<", "<=", ">", ">="):
        return numbers.compare(cx, sign, a, b)
    if sign not in ("^", *_ON_TENSORS):
        raise Untranslatable(f"`{sign}` is not translated")
    return numbers.arithmetic(cx, "**" if sign == "^" else sign, a, b)


def as_text(cx: Context, value: Value) -> str:
    if isinstance(value, str):
        return value
    return f"{numbers.fixed(cx, numbers.as_number(value, 'a text'), 'a text'):.14g}"


def _equal(cx: Context, a: Value, b: Value) -> bool | Truth:
    if isinstance(b, Maybe | Truth) and not isinstance(a, Maybe | Truth):
        a, b = b, a
    if isinstance(a, Maybe):
        return _equal_if_present(cx, a, b)
    if isinstance(a, Truth):
        return _equal_truths(a, b)
    if (a is None or b is None) and not isinstance(a or b, Unknown):
        return a is b
    if a is None or b is None:
        return not truth(cx, a or b)
    a, b = cx.usable(a), cx.usable(b)
    if numbers.is_number(a) and numbers.is_number(b):
        return numbers.compare(cx, "==", a, b)
    if isinstance(a, str | Text) and isinstance(b, str | Text) and Text in (type(a), type(b)):
        node = code("{0} == {1}", a, b)
        return Truth(node, bool(cx.examples.of(node)))
    if isinstance(a, Ref) and isinstance(b, Ref) and a is not b and _may_be_one(a, b):
        raise Untranslatable("it asks whether two tensors are the same object")
    cx.asked_types += [a, b]
    return a == b and isinstance(a, bool) == isinstance(b, bool)


def _may_be_one(a: Ref, b: Ref) -> bool:
    """Whether both come from outside this call, or from a branch."""
    storages = a.first_storage, b.first_storage
    return all(x.is_input or x.path is not None or x.sources for x in storages)


def _equal_if_present(cx: Context, a: Maybe, b: Value) -> bool | Truth:
    present = truth(cx, a)
    if b is None or b is False:
        return opposite(present) if b is a.absent else False
    inner = _equal(cx, a.value, cx.usable(b))
    return both("and", present, inner)


def _equal_truths(a: Truth, b: Value) -> bool | Truth:
    if b is True:
        return numbers.negation(numbers.negation(a)) if a.may_be_nil else a
    if b is False and not a.may_be_nil:
        return numbers.negation(a)
    if isinstance(b, Truth):
        return Truth(code("{0} == {1}", a, b), bool(a.example) == bool(b.example))
    if a.may_be_nil and (b is None or b is False):
        return Truth(code("{0} is {1}", a, b), not a.example, is_state=a.is_state)
    return False


def both(sign: str, a: bool | Truth, b: bool | Truth) -> bool | Truth:
    """`a and b` or `a or b`, for tests that can be written in one expression."""
    goes_on = sign == "and"
    if isinstance(a, bool):
        return b if a == goes_on else a
    if isinstance(b, bool):
        return a if b == goes_on else b
    if not (isinstance(a.example, bool) and isinstance(b.example, bool)):
        node = code("{0} & {1}" if goes_on else "{0} | {1}", a, b)
        return Truth(node, a.example & b.example if goes_on else a.example | b.example)
    example = (a.example and b.example) if goes_on else (a.example or b.example)
    found = Truth(code(f"{{0}} {sign} {{1}}", a, b), example, is_state=a.is_state or b.is_state)
    found = replace(found, is_mode=a.is_mode and b.is_mode, may_be_nil=a.may_be_nil or b.may_be_nil)
    facts = a.facts(goes_on) + b.facts(goes_on)
    return replace(found, if_true=facts) if goes_on else replace(found, if_false=facts)


def with_facts(test: bool | Truth, like: bool | Truth) -> bool | Truth:
    """The test, which shows as much as another spelling of it does."""
    if isinstance(test, Truth) and isinstance(like, Truth):
        return replace(like, node=test.node, example=test.example)
    return test


def _on_tensors(cx: Context, sign: str, a: Value, b: Value) -> Value:
    if sign not in _ON_TENSORS:
        raise Untranslatable(f"`{sign}` is used on a tensor")
    if isinstance(a, Ref) and isinstance(b, Ref) and sign == "*":
        ranks = len(a.shape), len(b.shape)
        cx.asked_rank = True
        return rules.function(cx, {(1, 1): "dot", (2, 1): "mv"}.get(ranks, "mm"), a, b)
    if isinstance(a, Ref):
        return rules.function(cx, _ON_TENSORS[sign], a, b)
    assert isinstance(b, Ref)
    first: Num = numbers.as_number(a)
    if sign == "-" and b.dtype.is_floating_point:
        return ref_to(emit_value(cx, code("{0} - {1}", first, value_of(cx, b)), b.shape))
    if sign == "-":
        return rules.function(cx, "add", rules.function(cx, "mul", b, -1), first)
    return rules.function(cx, _ON_TENSORS[sign], b, first)
