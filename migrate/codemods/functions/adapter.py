"""The code of the adapter form, which leaves forward and backward as ordinary methods.

It reaches what the other forms cannot: inheritance, passes called by hand, state that helpers or
callers read, and losses in the style of Torch7.
"""

from collections.abc import Callable
from textwrap import indent

from migrate.codemods.functions.classes import CONTEXT_API, MARKS, SAVED, inputs_of
from migrate.codemods.functions.plan import PortPlan

Spell = Callable[[str], str]

_MARKED = {"mark_dirty": "dirty_tensors", "mark_non_differentiable": "non_differentiable"}


def owner_methods(plan: PortPlan) -> list[str]:
    """What the class used to inherit from Function."""
    stores = {"save_for_backward": "saved_tensors", **_MARKED}
    methods = [
        f"def {method}(self, *tensors):\n    self.{attribute} = tensors"
        for method, attribute in stores.items()
        if plan.touches(method)
    ]
    if plan.touches("mark_shared_storage"):
        methods.append(
            'def mark_shared_storage(self, *pairs):\n    """Autograd sees this itself."""'
        )
    if plan.touches("saved_variables"):
        methods.append("@property\ndef saved_variables(self):\n    return self.saved_tensors")
    return methods


def passes(plan: PortPlan, spell: Spell) -> list[str]:
    methods = [("forward(ctx, owner, *inputs)", _forward(plan, spell))]
    if any(cls.method("backward") for cls in plan.family):
        methods.append(("backward(ctx, *grad_outputs)", _backward(plan, spell)))
    return [
        f"@staticmethod\ndef {signature}:\n" + indent("\n".join(lines), "    ")
        for signature, lines in methods
    ]


def _forward(plan: PortPlan, spell: Spell) -> list[str]:
    marks = [mark for mark in MARKS if plan.touches(mark)]
    lists = [_MARKED[mark] for mark in marks]
    if _saves(plan):
        lists.insert(0, "saved_tensors")
    lines = [" = ".join([*(f"owner.{name}" for name in lists), "()"])] if lists else []
    if "needs_input_grad" in plan.forward.reads or plan.forward.is_opaque:
        lines.append("owner.needs_input_grad = ctx.needs_input_grad[1:]")
    lines += ["output = owner.forward(*inputs)", "ctx.owner = owner"]
    if _keeps_everything(plan):
        lines.append("ctx.state = dict(vars(owner))")
    elif plan.state:
        names = _tuple(plan.state)
        lines.append(f"ctx.state = {{k: v for k, v in vars(owner).items() if k in {names}}}")
    if _repeats_inputs(plan):
        lines.append("ctx.inputs = inputs")
    if _saves(plan):
        lines.append("ctx.save_for_backward(*owner.saved_tensors)")
    lines += [f"ctx.{mark}(*owner.{_MARKED[mark]})" for mark in marks]
    if _is_loss(plan):
        lines.append(f"if not {spell('torch.is_tensor')}(output):")
        lines.append("    output = inputs[0].new_tensor(output)")
    return [*lines, "return output.clone()" if plan.clones_output else "return output"]


def _backward(plan: PortPlan, spell: Spell) -> list[str]:
    setup = []
    if plan.state or _keeps_everything(plan):
        setup.append("vars(call).update(ctx.state)")
    if _saves(plan):
        setup.append("call.saved_tensors = ctx.saved_tensors")
    if "needs_input_grad" in plan.backward.reads or plan.backward.is_opaque:
        setup.append("call.needs_input_grad = ctx.needs_input_grad[1:]")
    on_copy = bool(setup) and not plan.backward.is_opaque
    lines = [f"call = {spell('copy.copy')}(ctx.owner)" if on_copy else "call = ctx.owner", *setup]
    arguments = (
        "*ctx.inputs" if _repeats_inputs(plan) else "" if plan.lua_style else "*grad_outputs"
    )
    lines.append(f"grads = call.backward({arguments})")
    if on_copy and (written := sorted(plan.backward.writes - CONTEXT_API)):
        kept = f"{{k: v for k, v in vars(call).items() if k in {_tuple(written)}}}"
        lines.append(f"vars(ctx.owner).update({kept})")
    lines.append("grads = grads if isinstance(grads, tuple) else (grads,)")
    if plan.lua_style or (plan.returns_number and _ignores_gradient(plan)):
        lines.append("grads = [None if g is None else g * grad_outputs[0] for g in grads]")
    lines.append("padding = [None] * (len(ctx.needs_input_grad) - 1 - len(grads))")
    return [*lines, "return (None, *grads, *padding)"]


def _tuple(names: list[str]) -> str:
    return repr(tuple(names))


def _saves(plan: PortPlan) -> bool:
    return any(map(plan.touches, ("save_for_backward", *SAVED)))


def _keeps_everything(plan: PortPlan) -> bool:
    """Whether forward may set attributes under names that we cannot list."""
    is_mangled = any(name.startswith("__") for name in plan.forward.writes)
    return plan.forward.is_opaque or plan.backward.is_opaque or is_mangled


def _is_loss(plan: PortPlan) -> bool:
    return plan.returns_number or bool(plan.lua_style)


def _repeats_inputs(plan: PortPlan) -> bool:
    backward = plan.lua_style and plan.lua_style.method("backward")
    return bool(backward and inputs_of(backward))


def _ignores_gradient(plan: PortPlan) -> bool:
    backward, module = plan.cls.method("backward"), plan.cls.module
    if not backward or backward.args.vararg:
        return False
    reads = (node for name in inputs_of(backward) for node in module.named(name))
    return not any(module.contains(backward, node) for node in reads)
