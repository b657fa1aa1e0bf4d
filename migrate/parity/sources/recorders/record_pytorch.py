# migrate: ignore-file
"""Records what an old PyTorch computes for one model, for `migrate check`.

It is written for Python 2.7 and 3 with PyTorch 0.3 or later, and needs nothing else.
"""

import argparse
import ast
import ctypes
import importlib
import inspect
import json
import os
import re
import shutil
import struct
import sys
import tempfile
import traceback
import types

import torch
import torch.nn.functional as F
from torch.autograd import Function, Variable

FORMAT_VERSION = 1
ELEMENTS = {
    "Float": "F32",
    "Double": "F64",
    "Half": "F16",
    "Long": "I64",
    "Int": "I32",
    "Short": "I16",
    "Char": "I8",
    "Byte": "U8",
    "Bool": "BOOL",
}
DROPOUTS = ("dropout", "dropout2d", "dropout3d")


class Refusal(Exception):
    """The message says what is wrong and what to do."""


def is_tensor(value):
    return torch.is_tensor(value) or isinstance(value, Variable)


def data_of(value):
    """Before 0.4, a Variable was no tensor."""
    return value.data if isinstance(value, Variable) else value


def element_of(value):
    return data_of(value).type().split(".")[-1][: -len("Tensor")]


def is_floating(value):
    return is_tensor(value) and element_of(value) in ("Float", "Double", "Half")


def has_gradient(value):
    return isinstance(value, Variable) and value.requires_grad


def version_of(value):
    return getattr(value, "_version", 0)


def mapped(function, value):
    """Apply `function` to every tensor in nested lists, tuples and dicts."""
    if is_tensor(value):
        return function(value)
    if not list(named_tensors("", value)):
        return value
    if isinstance(value, dict):
        return type(value)((key, mapped(function, item)) for key, item in value.items())
    items = [mapped(function, item) for item in value]
    return getattr(type(value), "_make", type(value))(items)


def named_tensors(name, value):
    """A list becomes NAME/0, NAME/1, ... and a dict NAME/KEY."""
    if is_tensor(value):
        yield name, value
    elif isinstance(value, (dict, list, tuple)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            for found in named_tensors("%s/%s" % (name, key), item):
                yield found


class Writer(object):
    """Writes a safetensors file. Tensors go to disk at once, before a layer overwrites them."""

    def __init__(self):
        self.data = tempfile.TemporaryFile()
        self.header = {}

    def store(self, value):
        tensor = data_of(value)
        tensor = (tensor.to_dense() if tensor.is_sparse else tensor).cpu().contiguous()
        start = self.data.tell()
        self.data.write(ctypes.string_at(tensor.data_ptr(), tensor.numel() * tensor.element_size()))
        return {
            "dtype": ELEMENTS[element_of(tensor)],
            "shape": list(tensor.size()) if tensor.numel() or tensor.dim() else [0],
            "data_offsets": [start, self.data.tell()],
        }

    def add(self, name, value):
        if isinstance(value, (int, float)):
            self.header[name] = dict(self.store(torch.DoubleTensor([value])), shape=[])
        elif isinstance(value, (list, tuple)):
            for position, item in enumerate(value):
                self.add("%s/%d" % (name, position), item)
        else:
            for key, tensor in named_tensors(name, value):
                if key not in self.header:
                    self.header[key] = self.store(tensor)

    def finish(self, path, metadata):
        header = json.dumps(dict(self.header, __metadata__=metadata), sort_keys=True).encode()
        header += b" " * (-len(header) % 8)
        self.data.seek(0)
        with open(path + ".part", "wb") as out:
            out.write(struct.pack("<Q", len(header)) + header)
            shutil.copyfileobj(self.data, out)
        getattr(os, "replace", os.rename)(path + ".part", path)


def read_tensors(path):
    """A safetensors file, as a dict with its lists folded, or else what `torch.load` gives."""
    with open(path, "rb") as file:
        start = file.read(9)
        if start[8:] != b"{":
            return torch.load(path, map_location=lambda storage, _: storage)
        file.seek(8)
        header = json.loads(file.read(struct.unpack("<Q", start[:8])[0]).decode("utf-8"))
        content = file.read()
    header.pop("__metadata__", None)
    elements, tree = {code: name for name, code in ELEMENTS.items()}, {}
    for key, entry in header.items():
        begin, end = entry["data_offsets"]
        tensor = getattr(torch, elements[entry["dtype"]] + "Tensor")(*entry["shape"] or [1])
        if end - begin != tensor.numel() * tensor.element_size() or end > len(content):
            raise Refusal("%s: it is damaged. Save it again." % path)
        ctypes.memmove(tensor.data_ptr(), content[begin:end], end - begin)
        node, steps = tree, key.split("/")
        for step in steps[:-1]:
            node = node.setdefault(step, {})
        node[steps[-1]] = tensor if entry["shape"] else tensor.tolist()[0]
    return {key: with_lists(value) for key, value in tree.items()}


def with_lists(node):
    if not isinstance(node, dict):
        return node
    return [with_lists(node[key]) for key in sorted(node, key=int)]


def read_named(path, name):
    found = read_tensors(path)
    return found[name] if isinstance(found, dict) and name in found else found


def import_place(place):
    sys.path.insert(0, os.getcwd())
    if not place.endswith(".py"):
        return importlib.import_module(place)
    sys.path.insert(0, os.path.dirname(os.path.abspath(place)))
    module = sys.modules["recorded_model"] = types.ModuleType("recorded_model")
    module.__file__ = os.path.abspath(place)
    with open(place, "rb") as file:
        code = compile(file.read(), module.__file__, "exec", 0, True)
    eval(code, vars(module))
    return module


def needs_arguments(function):
    if not inspect.isfunction(function):
        return False
    return function.__code__.co_argcount > len(function.__defaults__ or ())


def load_model(label):
    """`file.py:factory` or `package.module:factory`, with literal arguments if it needs any."""
    match = re.match(r"(.+?\.py|[\w.]+):([\w.]+)(\(.*\))?$", label)
    if not match:
        raise Refusal("%s: give the model as file.py:factory or package.module:factory." % label)
    value = import_place(match.group(1))
    for step in match.group(2).split("."):
        if not hasattr(value, step):
            raise Refusal("%s: it defines no %s. Name the factory after a colon." % (label, step))
        value = getattr(value, step)
    if match.group(3):
        call = ast.parse("f" + match.group(3), mode="eval").body
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        value = value(*[ast.literal_eval(argument) for argument in call.args], **keywords)
    elif not (is_ready(value) or needs_arguments(value)):
        value = value()
    return value


def is_ready(value):
    is_function_class = inspect.isclass(value) and issubclass(value, Function)
    return is_function_class or isinstance(value, (torch.nn.Module, Function))


def callable_of(model):
    """A Function class with static methods is applied, and an older one is instantiated."""
    if not inspect.isclass(model):
        return model
    forward = next(vars(base)["forward"] for base in model.__mro__ if "forward" in vars(base))
    return model.apply if isinstance(forward, staticmethod) else model()


def load_weights(model, path):
    state = read_tensors(path)
    for key in ("state_dict", "model_state_dict", "model"):
        state = state[key] if isinstance(state, dict) and key in state else state
    state = state.state_dict() if isinstance(state, torch.nn.Module) else state
    own = model.state_dict()
    state = {name if name in own else re.sub(r"^module\.", "", name): state[name] for name in state}
    # This reader gives a 0-d tensor as a number.
    model.load_state_dict({n: x if is_tensor(x) else own[n].fill_(x) for n, x in state.items()})


class Recorder(object):
    def __init__(self, writer, model):
        self.writer = writer
        self.calls = []
        self.masks = 0
        self.is_module = isinstance(model, torch.nn.Module)
        self.paths = (
            {m: name for name, m in model.named_modules() if name} if self.is_module else {}
        )
        self.parameters = list(model.named_parameters()) if self.is_module else []
        self.model = model
        for name, parameter in self.parameters:
            writer.add("parameters/" + name, parameter)
        self.add_buffers("buffers/")

    def add_buffers(self, prefix):
        for path, module in self.model.named_modules() if self.is_module else ():
            for name, buffer in module._buffers.items():
                if is_floating(buffer):
                    self.writer.add(prefix + (path + "." + name).lstrip("."), buffer)

    def patch(self):
        run = torch.nn.Module.__call__

        def call(module, *args, **kwargs):
            if module not in self.paths:
                return run(module, *args, **kwargs)
            return self.visit(
                module, lambda given: run(module, *given[0], **given[1]), (args, kwargs)
            )

        torch.nn.Module.__call__ = call
        for name in DROPOUTS:
            setattr(F, name, self.saving_mask(getattr(F, name)))

    def saving_mask(self, original):
        def dropout(input, *args, **kwargs):
            names = ("p", "training", "inplace")
            settings = dict(zip(names, args), **kwargs)
            is_inplace = settings.pop("inplace", False)
            # The masks are saved, so drawing them must not count as sampling.
            state = torch.get_rng_state()
            torch.manual_seed(self.masks + 1)
            factors = original(Variable(data_of(input).new(*input.size()).fill_(1)), **settings)
            torch.set_rng_state(state)
            if data_of(factors).min() == data_of(factors).max() == 1:
                return input
            self.writer.add("dropout/%d/input" % self.masks, input)
            self.writer.add("dropout/%d/kept" % self.masks, data_of(factors).ne(0))
            self.masks += 1
            return input.mul_(factors) if is_inplace else input * factors

        return dropout

    def visit(self, module, run, arguments):
        path, is_leaf = self.paths[module], not list(module.children())
        inputs = ordered_tensors(arguments)
        stored = [self.writer.store(x) for x in inputs]
        # A call is numbered when it ends, so its hooks are told their prefix later.
        prefix, state = [], torch.get_rng_state()
        output = self.tapped(run, arguments, prefix) if is_leaf else run(arguments)
        prefix.append("layers/%d/" % len(self.calls))
        for position, entry in enumerate(stored):
            self.writer.header["%sinput/%d" % (prefix[0], position)] = entry
        self.writer.add(prefix[0] + "output", ordered_tensors(output))
        own = set(map(id, module._parameters.values()))
        weights = [name for name, parameter in self.parameters if id(parameter) in own]
        self.calls.append(
            {
                "path": path,
                "type": type(module).__name__,
                "leaf": is_leaf,
                "weights": weights + [path + "." + name for name in module._buffers],
                "samples": is_leaf and not torch.equal(state, torch.get_rng_state()),
            }
        )
        return output

    def tapped(self, run, arguments, prefix):
        """Run a layer on copies, whose gradients come from this layer alone."""
        copies, originals = {}, {}
        for position, x in enumerate(ordered_tensors(arguments)):
            if has_gradient(x) and id(x) not in copies:
                copy = copies[id(x)] = x.clone()
                originals[id(copy)] = x, version_of(copy)
                self.watch(copy, prefix, "grad_input/%d" % position)
        output = run(mapped(lambda x: copies.get(id(x), x), arguments))
        positions = {id(y): position for position, y in enumerate(ordered_tensors(output))}
        for y in ordered_tensors(output):
            if has_gradient(y) and id(y) not in originals:
                self.watch(y, prefix, "grad_output/%d" % positions[id(y)])
        for copy in copies.values():
            original, version = originals[id(copy)]
            if version_of(copy) != version:
                # A second hook on `copy` would run together with the first.
                result = copy.clone()
                if id(copy) in positions:
                    self.watch(result, prefix, "grad_output/%d" % positions[id(copy)])
                original.copy_(result)
        return mapped(lambda y: originals[id(y)][0] if id(y) in originals else y, output)

    def watch(self, tensor, prefix, name):
        tensor.register_hook(lambda gradient: self.writer.add(prefix[0] + name, gradient))


def ordered_tensors(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in ordered_tensors(item)]
    return [value] if is_tensor(value) else []


def takes_several(model):
    """Whether a list input is spread over the arguments."""
    code = getattr(getattr(model, "forward", model), "__code__", None)
    if code is None or not isinstance(model, torch.nn.Module):
        return code is None or hasattr(model, "forward") or code.co_argcount != 1
    return code.co_argcount > 2 or bool(code.co_flags & inspect.CO_VARARGS)


def read_inputs(options):
    shapes = [[int(size) for size in re.findall(r"\d+", shape)] for shape in options.input_shape]
    drawn = [torch.randn(*shape) for shape in shapes]
    if not (options.input or drawn):
        raise Refusal("%s: it needs an input. Give --input or --input-shape." % options.model)
    x = (
        read_named(options.input, "input")
        if options.input
        else drawn[0]
        if len(drawn) == 1
        else drawn
    )
    target = options.target
    if target and os.path.splitext(target)[1] in (".safetensors", ".pt", ".pth"):
        target = read_named(target, "target")
    return x, target


def backward(writer, recorder, x, output):
    """Output gradients are random: that of a sum or a mean is zero through a softmax."""
    ends = [(name, y) for name, y in named_tensors("grad_output", output) if has_gradient(y)]
    seeds = [data_of(y).clone().normal_() for _, y in ends]
    for (name, _), seed in zip(ends, seeds):
        writer.add(name, seed)
    try:
        torch.autograd.backward([y for _, y in ends], [Variable(seed.clone()) for seed in seeds])
    except Exception as error:
        sys.stderr.write("warning: only the forward pass is recorded: %s\n" % error)
        return False
    named = [("grad_parameters/" + name, parameter) for name, parameter in recorder.parameters]
    for name, leaf in named + list(named_tensors("grad_input", x)):
        if has_gradient(leaf):
            writer.add(name, data_of(leaf) * 0 if leaf.grad is None else leaf.grad)
    return bool(ends)


def record(options):
    # An unusual seed, so that no port has these first weights by chance.
    torch.manual_seed(20170118)
    model = load_model(options.model)
    if options.weights:
        load_weights(model, options.weights)
    if isinstance(model, torch.nn.Module):
        model.train(options.train)
        model.zero_grad()
    writer = Writer()
    recorder = Recorder(writer, model)

    def placed(tensor, differentiable):
        tensor = data_of(tensor)
        for _, parameter in recorder.parameters[:1]:
            tensor = tensor.cuda() if parameter.is_cuda else tensor
            tensor = tensor.type_as(parameter.data) if is_floating(tensor) else tensor
        return Variable(tensor, requires_grad=differentiable and is_floating(tensor))

    x, target = read_inputs(options)
    x, target = mapped(lambda t: placed(t, True), x), mapped(lambda t: placed(t, False), target)
    writer.add("input", x)
    writer.add("target", target)
    given = mapped(lambda tensor: tensor.clone(), x)
    spread = isinstance(x, list) and takes_several(model)
    arguments = [given, target] if target is not None else given if spread else [given]
    recorder.patch()
    state = torch.get_rng_state()
    output = callable_of(model)(*arguments)
    samples = not torch.equal(state, torch.get_rng_state())
    writer.add("output", output)
    if options.train:
        recorder.add_buffers("buffers_after/")
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "evidence": "pytorch",
        "runtime": "PyTorch %s on Python %d.%d" % ((torch.__version__,) + sys.version_info[:2]),
        "kind": "module" if target is None else "criterion",
        "class": getattr(model, "__name__", type(model).__name__),
        "mode": "train" if options.train else "eval",
        "backward": json.dumps(backward(writer, recorder, x, output)),
        "samples": json.dumps(samples),
        "layers": json.dumps(recorder.calls, sort_keys=True),
    }
    if isinstance(target, str):
        metadata["target_file"] = os.path.abspath(target)
    writer.finish(options.out, metadata)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="file.py:factory or package.module:factory")
    parser.add_argument("-o", "--out", required=True, help="the recording, a .safetensors file")
    parser.add_argument("--input", help="a tensor or a list of them, as .pt or .safetensors")
    parser.add_argument("--input-shape", action="append", default=[], help="such as 2,3,224,224")
    parser.add_argument("--target", help="a criterion's target: a file of tensors, or a path")
    parser.add_argument("--weights", help="a state dict to load first")
    parser.add_argument("--train", action="store_true", help="record training mode")
    options = parser.parse_args()
    sys.dont_write_bytecode = True
    try:
        record(options)
    except Refusal as error:
        parser.exit(2, "error: %s\n" % error)
    except Exception as error:
        file, line = traceback.extract_tb(sys.exc_info()[2])[-1][:2]
        cause = "%s: %s (%s, line %d)" % (type(error).__name__, error, file, line)
        parser.exit(2, "error: %s: it fails with %s\n" % (options.model, cause))


if __name__ == "__main__":
    main()
