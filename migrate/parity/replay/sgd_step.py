"""Checks `output_after_step`, which covers parameter gradients without naming any parameter."""

from dataclasses import replace
from typing import Any

import torch

from migrate.parity.capture.nested import map_tensors, numbers_as_tensors, tensors_in
from migrate.parity.capture.trace import Activation
from migrate.parity.replay.replay import Replay
from migrate.parity.sources.recording import Recording
from migrate.shims.values import Value, forget_within


def after_one_step(replay: Replay, recording: Recording) -> Replay:
    """A replay whose model takes the recorded SGD step before it answers."""
    model, root = replay.side.module, replay.trace.root

    def step_and_run(*args: Any) -> Value:
        outputs = tensors_in(numbers_as_tensors(model(*map_tensors(torch.clone, args))))
        terms = [
            (y * activation.gradient.load().to(y)).sum()
            for y, activation in zip(outputs, root.outputs, strict=True)
            if activation.gradient and y.requires_grad
        ]
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if terms and parameters:
            gradients = torch.autograd.grad(terms, parameters, materialize_grads=True)
            for parameter, gradient in zip(parameters, gradients, strict=True):
                # Not in place: the model gets its own tensors back afterwards.
                parameter.data = parameter.data - recording.step_size * gradient
        forget_within(torch.nn.ModuleList([model.eval()]))
        with torch.no_grad():
            return model(*args)

    inputs = [Activation(activation.value) for activation in root.inputs]
    stepped = replace(
        root, inputs=inputs, outputs=[Activation(value) for value in recording.stepped]
    )
    return replace(
        replay,
        trace=replace(replay.trace, root=stepped),
        side=replace(replay.side, runner=step_and_run),
    )
