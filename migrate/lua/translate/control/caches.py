"""Recognises the branch that refills a cache, which the code can then take on every call.

    if not self.ramp or self.ramp:size(1) ~= n then self.ramp = torch.range(1, n) end

That is sound if the branch makes its own test false, if what it computes follows from settings and
from sizes that the test pins, and if nothing else changes what it made. Any other field is state.
"""

import ast
from collections.abc import Callable
from dataclasses import replace

from migrate.lua.ir.expressions import field_name, node_of
from migrate.lua.ir.liveness import pruned
from migrate.lua.ir.statements import Block, Return, all_heads, count_sets, effects_of
from migrate.lua.translate import numbers
from migrate.lua.translate.choices import Site
from migrate.lua.translate.context import Context, Refill
from migrate.lua.translate.control.branches import older_boxes
from migrate.lua.translate.control.exits import Exit
from migrate.lua.translate.failures import Restart, Untranslatable
from migrate.lua.translate.forms import Atom, Form, Origin, clock
from migrate.lua.translate.values import (
    Box,
    Content,
    Held,
    Maybe,
    Num,
    Number,
    Ref,
    Sizes,
    Table,
    Text,
    Truth,
    Variable,
    View,
)

# What a pass of an inner layer leaves in it, and sets anew before it reads it.
_PER_CALL = ("output", "gradInput", "train", "(call)")


def refilled(cx: Context, site: Site, test: Truth, refill: Callable[[], object]) -> bool:
    """Evaluate `refill` as if the test were true, and keep that if it only refills a cache."""
    keys = [pair for a, b in test.if_false.equal for pair in ((a, b), (b, a)) if _state_in(pair[0])]
    if not (keys or test.if_false.filled) or cx.choices.keeps_buffers:
        return False
    if site in cx.lessons.no_caches:
        return False
    mark, time, outer = cx.mark(), next(clock), cx.refilling
    cx.refilling = site if outer is None else outer
    try:
        with cx.assuming(test.facts(True), is_taken=True):
            refill()
        found = _as_refill(
            cx, test, keys, cx.journal[mark.changes :], time, cx.block[mark.statements :]
        )
    except (Untranslatable, Exit):
        found = None
    finally:
        cx.refilling = outer
    if found is None:
        cx.back_to(mark)
        return False
    if outer is None:
        cx.refills[site] = found
    for state, key in keys:
        form = numbers.form_of(state)
        saved = (
            form and form.substituted({a: Form.of(n) for a, n in cx.saved_sizes.items()}).constant()
        )
        if saved:
            cx.cached_sizes.append((numbers.count(key), saved))
    return True


def _state_in(value: Num) -> set[Atom]:
    form = numbers.form_of(value)
    return (
        {atom for atom in form.atoms() if atom.path and atom.origin is Origin.STATE}
        if form
        else set()
    )


def _as_refill(
    cx: Context,
    test: Truth,
    keys: list[tuple[Num, Num]],
    changes: list[tuple[Box, Held]],
    time: int,
    block: Block,
) -> Refill | None:
    boxes = older_boxes(changes, time)
    if effects_of(block) or any(box.path is None for box in boxes):
        return None
    for path in test.if_false.filled:
        value = cx.carried[path].value
        if value is None or value is False or isinstance(value, Maybe | Truth):
            return None
    pinned = _pinned(cx, keys)
    refill, nodes = Refill([], {}, set()), list[ast.expr]()
    for box in boxes:
        _gather(box, refill, nodes)
    if pinned is None or not (keys or nodes or _makes_something(refill)):
        return None
    needed = pruned([*block, Return(node_of(nodes))])
    made = set(count_sets(needed))
    if not all(_follows(cx, head, pinned, made, refill.fields) for head in all_heads(needed)):
        return None
    for _, old in changes:
        old = old.value if isinstance(old, Maybe) else old
        refill.boxes.extend([old.view.storage] if isinstance(old, Ref) else [])
    return refill


def _makes_something(refill: Refill) -> bool:
    """`self.buffer = self.buffer or input.new()` caches nothing, and nor does an empty table."""
    for box in refill.boxes:
        held = box.held
        if isinstance(held, Content) and held.shape:
            return True
        if isinstance(held, int | float | str) or (isinstance(held, Table) and held.typename):
            return True
    return False


def _pinned(cx: Context, keys: list[tuple[Num, Num]]) -> set[Atom] | None:
    """The sizes that a hit shows to be unchanged. None if the refill does not cause a hit."""
    pinned: set[Atom] = set()
    for state, key in keys:
        now = {atom: _form_now(cx, atom) for atom in _state_in(state)}
        values = {atom: form for atom, form in now.items() if form is not None}
        old, wanted = numbers.form_of(state), numbers.form_of(key)
        if old is None or wanted is None or len(values) < len(now) or _state_in(key):
            return None
        if old.substituted(values) != wanted:
            return None
        free = {atom for atom in wanted.atoms() if atom.origin is not Origin.SETTING}
        pinned |= free if len(free) == 1 else set()
    return pinned


def _form_now(cx: Context, atom: Atom) -> Form | None:
    value = cx.carried[atom.path].value
    value = value.value if isinstance(value, Maybe) else value
    if atom.axis is None:
        return numbers.form_of(value) if numbers.is_number(value) else None
    if not isinstance(value, Ref):
        return None
    return numbers.form_of(value.shape[atom.axis]) if atom.axis < len(value.shape) else Form.of(1)


def _gather(box: Box, refill: Refill, nodes: list[ast.expr]) -> None:
    """Add the boxes below one, and the code for the values in them."""
    if box in refill.boxes:
        return
    refill.boxes.append(box)
    held = box.held.value if isinstance(box.held, Maybe) else box.held
    table = held.table if isinstance(held, Sizes) else held
    if isinstance(held, Ref | View):
        _gather(held if isinstance(held, Ref) else held.storage, refill, nodes)
        if isinstance(held, View):
            refill.contents[box] = held.storage.content
    elif isinstance(held, Content):
        refill.contents[box] = held
        nodes += [node_of(x) for x in (held.node, held.fill) if isinstance(x, ast.expr | Number)]
    elif isinstance(held, Number | Truth | Text):
        nodes.append(held.node)
    elif isinstance(table, Table):
        for key, slot in table.slots.items():
            if not (table.typename and key in _PER_CALL):
                _gather(slot, refill, nodes)


def _follows(
    cx: Context, node: ast.AST, pinned: set[Atom], made: set[str], fields: set[str]
) -> bool:
    """Whether some code reads nothing but constants and pinned sizes."""
    if isinstance(node, ast.expr) and node in cx.measures:
        return all(atom in pinned or atom.origin is Origin.SETTING for atom in cx.measures[node])
    if (key := field_name(node)) is not None:
        fields.add(key)
        return cx.heap.is_constant(key)
    if isinstance(node, ast.Name) and node.id in cx.variables.hints and node.id not in made:
        known = cx.definitions.get(node.id)
        is_steady = known is not None and node.id not in cx.owned
        return known is not None and is_steady and _follows(cx, known, pinned, made, fields)
    return all(_follows(cx, part, pinned, made, fields) for part in ast.iter_child_nodes(node))


def confirm(cx: Context, changed_fields: set[str]) -> None:
    """Start again without each cache that other code turned out to change."""
    spoilt = set()
    for site, refill in cx.refills.items():
        is_read = any(_was_read(cx, content) for content in refill.contents.values())
        for box in refill.boxes:
            if box.writers - {site} and _matters(cx, box, refill, is_read):
                spoilt.add(site)
        if refill.fields & changed_fields:
            spoilt.add(site)
    if spoilt:
        raise Restart(replace(cx.lessons, no_caches=cx.lessons.no_caches | spoilt))


def _was_read(cx: Context, content: Content) -> bool:
    return content in cx.consumed and not content.is_unwritten


def _matters(cx: Context, box: Box, refill: Refill, is_any_read: bool) -> bool:
    """A tensor may be overwritten if nothing reads what the refill had put there."""
    if isinstance(box, Variable):
        return True
    own = refill.contents.get(box)
    return is_any_read if own is None else _was_read(cx, own)
