"""Habits that show only after their site has run. The modules of `running` tell them."""

import inspect

from torch import nn

from migrate.audit.habits.registry import later_habit
from migrate.audit.remedies import Helper, Option
from migrate.codemods.changes import Change

STEP_BETWEEN_PASSES = later_habit(
    "step",
    Change.STEP_BETWEEN_PASSES,
    "Step through `.data` for the old numbers, which mix new weights with old activations.",
)
DATA_SWAP = later_habit(
    "swap", Change.DATA_SWAP, "Give the forward pass a `.clone()` of the tensor."
)
SAVED_VALUES = later_habit(
    "saved", Change.SAVED_VALUES, "Let the pass and the change work on different tensors."
)
UNSEEN_WRITE = later_habit("unseen", Change.PLAIN_TENSORS, "Change its `.data`.")
SPLIT_VIEWS = later_habit(
    "split", Change.SPLIT_VIEWS, "`unsafe_chunk` and `unsafe_split` work as they did."
)
RETURNED_INPUT = later_habit(
    "returned",
    Change.RETURNED_INPUT,
    "`.clone()` the result. From 0.4 on, that is exact only if its backward changes nothing.",
)
DECAY_IN_GRADIENT = later_habit(
    "decay",
    Change.DECAY_IN_GRADIENT,
    "This optimizer's gradients are used again before they are cleared: add it after each step.",
)
RESIZED_ALIAS = later_habit(
    "alias",
    Change.DATA_RESIZE,
    "This tensor is the `.data` or `detach()` of another: assign it to that one's `.data`.",
)
RESIZES = ("resize", "resize_as", "squeeze", "unsqueeze", "t", "transpose", "set")

KEEP_DECAY = Helper(
    "with_decay_in_grad",
    '''
    def with_decay_in_grad(optimizer):
        """Let each step add the weight decay to `.grad`, as it did before PyTorch 1.5."""
        decays = {}

        def compute(optimizer, args, kwargs):
            for group in optimizer.param_groups:
                for weight in group['params'] if group['weight_decay'] else ():
                    decays[weight] = group['weight_decay'] * weight.detach()

        def add(optimizer, args, kwargs):
            while decays:
                weight, decay = decays.popitem()
                if weight.grad is not None:
                    weight.grad.data.add_(decay)

        optimizer.register_step_pre_hook(compute)
        optimizer.register_step_post_hook(add)
        return optimizer
    ''',
)
STEP_THROUGH_DATA = Helper(
    "step_through_data",
    '''
    def step_through_data(optimizer):
        """Step as before PyTorch 1.5: a later backward pass uses the new weights, and no error."""
        originals = [group['params'] for group in optimizer.param_groups]
        for group in optimizer.param_groups:
            aliases = [weight.data for weight in group['params']]
            for weight, alias in zip(group['params'], aliases):
                alias.grad = weight.grad
                optimizer.state[alias] = optimizer.state[weight]
            group['params'] = aliases
        optimizer.step()
        for group, weights in zip(optimizer.param_groups, originals):
            for alias in group['params']:
                del optimizer.state[alias]
            group['params'] = weights
    ''',
)


def out_of_place(layer: nn.Module) -> Option:
    parameters = list(inspect.signature(type(layer)).parameters)
    return Option("inplace", "False", parameters.index("inplace"))
