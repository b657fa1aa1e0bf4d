"""The places at which the author's Lua decides something, and the edits that report them.

The witness uses the reports to tell which branches its probes have taken, and to find the rest.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from tree_sitter import Node

from migrate.lua.syntax import field_of, node_text, parts_of, sign_of
from migrate.support.text import shortened

_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "~="}
_TRUTHS = ("any", "all", "equal")
# The functions on tensors whose result is made of pieces.
PIECEWISE = (*_COMPARISONS, *_TRUTHS, "clamp", "cmax", "cmin", "sign", "abs", "split")
_ON_NUMBERS = {
    "min": b"__extreme",
    "max": b"__extreme",
    "floor": b"__rounded",
    "ceil": b"__rounded",
}
_NO_NUMBERS = ("nil", "true", "false", "string")


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes
    # Among edits at one place: closing ones first, from the inside, and then opening ones.
    order: tuple[int, float] = (2, 0)


def around(node: Node, before: bytes, after: bytes, *, margin: float = 0) -> list[Edit]:
    """Of several edits around one node, that with the largest margin is outermost."""
    size = node.end_byte - node.start_byte + margin
    start, end = node.start_byte, node.end_byte
    return [Edit(start, start, before, (1, -size)), Edit(end, end, after, (0, size))]


@dataclass
class Sites:
    """Numbers the sites of one Lua state."""

    def __post_init__(self) -> None:
        self.found: list[dict[str, object]] = []

    def _add(self, file: str, node: Node, kind: str) -> int:
        text = shortened(" ".join(node_text(node).split()))
        line = node.start_point.row + 1
        self.found.append(
            {"file": file, "line": line, "start": node.start_byte, "text": text, "kind": kind}
        )
        return len(self.found) - 1

    def edits(self, file: str, node: Node) -> Iterator[Edit]:
        if node.type == "binary_expression" and sign_of(node).type in _COMPARISONS.values():
            if not (
                any(part.type in _NO_NUMBERS for part in parts_of(node)) or _only_rejects(node)
            ):
                sign, site = sign_of(node), self._add(file, node, "branch")
                yield from around(node, b" __compare(%d, '%s', " % (site, sign.text), b")")
                yield Edit(sign.start_byte, sign.end_byte, b",")
        elif (
            node.type == "binary_expression"
            and sign_of(node).type == "%"
            and not _only_rejects(node)
        ):
            site = self._add(file, node, "branch")
            yield from around(field_of(node, "left"), b" __first(", b")", margin=0.5)
            yield from around(field_of(node, "right"), b" __modulus(%d, " % site, b")", margin=0.5)
        elif node.type == "function_call":
            yield from self._call(file, node)
        elif node.type == "for_numeric_clause" and node.parent is not None:
            site = self._add(file, node, "loop")
            yield from around(field_of(node, "start"), b" __first(", b")", margin=0.5)
            yield from around(field_of(node, "end"), b" __last(%d, " % site, b")", margin=0.5)
            opening = next(child for child in node.parent.children if child.type == "do")
            yield Edit(opening.end_byte, opening.end_byte, b" __entered(%d);" % site, (0, 0))

    def _call(self, file: str, node: Node) -> Iterator[Edit]:
        callee, given = field_of(node, "name"), field_of(node, "arguments")
        name = node_text([callee, *parts_of(callee)][-1])
        if callee.type == "identifier" or given.children[0].type != "(" or _only_rejects(node):
            return
        if node_text(parts_of(callee)[0]) == "math":
            wrapper, kind = _ON_NUMBERS.get(name), "branch"
        else:
            wrapper = b"__at" if name in PIECEWISE else None
            kind = "branch" if name in (*_TRUTHS, "split") else "mask"
        if wrapper:
            start, end = given.start_byte + 1, given.end_byte - 1
            opening = b"%s(%d" % (wrapper, self._add(file, node, kind))
            if parts_of(given):
                yield Edit(start, start, opening + b", ", (1, -math.inf))
                yield Edit(end, end, b")", (0, math.inf))
            else:
                yield Edit(start, start, opening + b")")


def _only_rejects(node: Node) -> bool:
    """Whether it is part of an assertion, or of a test of which one outcome raises an error."""
    while (parent := node.parent) is not None and parent.type not in ("block", "chunk"):
        if parent.type == "function_call" and node_text(field_of(parent, "name")) == "assert":
            return True
        if parent.type in ("if_statement", "elseif_statement"):
            following = parent.child_by_field_name("alternative") or parent.next_named_sibling
            is_last = following is not None and following.type == "else_statement"
            otherwise = following.child_by_field_name("body") if following and is_last else None
            return _raises(parent.child_by_field_name("consequence")) or _raises(otherwise)
        node = parent
    return False


def _raises(block: Node | None) -> bool:
    calls = (part for part in parts_of(block) if part.type == "function_call")
    return any(node_text(field_of(call, "name")) == "error" for call in calls)


class Sides(NamedTuple):
    """Where the elements fell, for one bound of a piecewise function."""

    held: bool
    failed: bool
    # Whether one was on the bound itself.
    tied: bool
    # The size of the largest element.
    largest: float
    bound: float


def sides(name: str, arguments: list[Tensor | float]) -> list[Sides]:
    """The sides of each bound. Two tensors are compared by their difference with 0."""
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    bounds = [x for x in arguments if not isinstance(x, Tensor)]
    if name in _TRUTHS or not tensors or not tensors[-1].numel():
        return []
    if name == "split":  # one piece hides what the Lua does with several
        size = tensors[0].size(int([*bounds, 1][1]) - 1)
        return [Sides(size > bounds[0], True, True, size, bounds[0])]
    test = getattr(torch, name if name in _COMPARISONS else "gt")
    if not bounds and name not in ("sign", "abs") and len(tensors) > 1:
        a, b = (x.flatten().double() for x in tensors[-2:])
        if len(a) != len(b):
            return []
        holds = test(a, b)
        return [Sides(bool(holds.any()), not holds.all(), bool((a == b).any()), _largest(a - b), 0)]
    x = tensors[-1].double()
    x = x[~x.isnan()]  # it is on no side of a bound
    found = []
    for bound in (bounds or [0]) if x.numel() else ():
        holds, is_tied = test(x, bound), bool((x == bound).any())
        found.append(Sides(bool(holds.any()), not holds.all(), is_tied, _largest(x), bound))
    return found


def _largest(x: Tensor) -> float:
    return float(x.nan_to_num(0, 0, 0).abs().max())
