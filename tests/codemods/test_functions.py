"""Which form a Function takes, and what is refused. test_projects.py checks their numbers."""

import pytest

from migrate import codemods
from tests.codemods.tools import (
    IMPORTS,
    assert_changes,
    assert_reports,
    assert_unchanged,
    contents,
    project,
    rewrite,
    table,
    tidy,
)

SCALE = """\
class Scale(Function):
    def __init__(self, gain=2, shift=0):
        self.gain, self.shift = gain, shift

    def forward(self, x):
        return x * self.gain + self.shift

    def backward(self, grad):
        return grad * self.gain
"""
STATIC = """\
class Power(Function):
    @staticmethod
    def forward(ctx, x, n=2):
        return x ** n

    @staticmethod
    def backward(ctx, grad):
        return grad
"""
HINGE = """\
class Hinge(Function):
    def forward(self, depth, path):
        return 0.5

    def backward(self):
        return self.slopes
hinge = Hinge()
"""
LIBRARY = {"ops.py": IMPORTS + SCALE, "use.py": "from ops import Scale\ny = Scale(3)(x)"}


def run(run_main, code, beside=None):
    with project({"main.py": f"import json\n{IMPORTS}{tidy(code)}", **(beside or {})}) as folder:
        codemods.run(write=True, unsafe_fixes=True)
        return run_main(folder)


@pytest.mark.parametrize(
    ("use", "ported"),
    [
        ("Scale()(x)", "Scale.apply(x)"),
        ("Scale(shift=1)(x)", "Scale.apply(x, 2, 1)"),
        ("Scale.apply(x, 3), Scale(4)(x)", "Scale.apply(x, 3), Scale.apply(x, 4)"),
        ("Scale(k)(Scale(self.k)(x))", "Scale.apply(Scale.apply(x, self.k), k)"),
        ("Scale(3)(\n    x,  # the input\n)", "Scale.apply(\n    x, 3,  # the input\n)"),
    ],
)
def test_inline_calls_move_to_apply(use, ported):
    result, _ = rewrite("FN001", SCALE + use)
    assert result.endswith(f"return grad * ctx.gain, None, None\n{ported}\n")


@pytest.mark.parametrize(
    "use",
    [
        "",
        "self.scale = Scale(3)",
        "Scale(**options)(x)",
        "Scale(self.k)(self.advance(x))",
        "Scale(shift=a(), gain=b())(x)",
        "Scale(torch.ones(1))(x)",
        "Scale(3)(x)\nkinds = [Scale]",
        "Scale(3)(x)\nglobals()[name](3)(x)",
        "Scale(3)(x)  # migrate: ignore[FN001]",
    ],
)
def test_other_callers_stay_as_they_are(use):
    result, _ = rewrite("FN001", SCALE + use)
    assert result.startswith("class Scale:")
    assert result.endswith(f"return None, grad * owner.gain\n{use}".rstrip("\n") + "\n")


@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({}, {"exclude": ["use.py"]}),
        ({}, {"paths": ["ops.py"]}),
        ({"README.md": "Call `Scale(3)(x)`."}, {}),
        ({"demo.ipynb": '{"source": "Scale(3)(x)"}'}, {}),
        ({"setup.py": "", "__init__.py": "from .ops import Scale"}, {}),
    ],
)
def test_a_caller_out_of_reach_keeps_the_class_callable(files, options):
    with project(LIBRARY | files) as folder:
        codemods.run(write=True, **options)
        after = contents(folder)
    assert b"def __call__" in after["ops.py"]
    assert b"Scale(3)(x)" in after["use.py"]


def test_a_copy_of_the_class_in_the_docs_is_no_caller():
    with project({**LIBRARY, "README.md": f"{SCALE}y = Scale(3)(x)"}):
        assert b"Scale.apply(x, 3)" in codemods.run().diff()


def test_callers_stay_while_their_class_does():
    with project(LIBRARY):
        assert not codemods.run(["use.py"]).changed


def test_a_local_without_settings_becomes_apply():
    assert_changes(
        "FN001",
        """
        class Flip(Function):
          def forward(self, x): return -x
          def backward(self, g): return -g
        flip = Flip()
        y = flip(x)
        """,
        """
        class Flip(Function):
          @staticmethod
          def forward(ctx, x): return -x
          @staticmethod
          def backward(ctx, g): return -g
        flip = Flip.apply
        y = flip(x)
        """,
    )


def test_the_constructors_comments_survive():
    code = SCALE.replace("gain, shift\n", "gain, shift  # both in volts\n") + "Scale()(x)"
    assert "    # both in volts\n    @staticmethod\n    def forward" in rewrite("FN001", code)[0]


def test_attributes_that_ctx_has_already(run_main):
    code = SCALE.replace("self.gain", "self.metadata").replace("self.shift", "self.name")
    code += "x = torch.ones(1, requires_grad=True)\nScale(3, 1)(x).backward()\nprint(x.grad.item())"
    assert run(run_main, code) == 3


def test_a_returned_input_can_still_be_changed_in_place(run_main):
    code = SCALE.replace("x * self.gain + self.shift", "x.view_as(x)")
    code += "x = torch.ones(1, requires_grad=True)\ny = Scale(3)(x)\ny.mul_(2)\ny.backward()\n"
    assert run(run_main, code + "print(x.grad.item())") == 6


def test_a_second_derivative_is_still_refused(run_main):
    code = SCALE + tidy(
        """
        x = torch.ones(1, requires_grad=True)
        (slope,) = torch.autograd.grad(Scale(3)(x) ** 2, x, create_graph=True)
        try:
            slope.backward()
        except RuntimeError as error:
            print(json.dumps(str(error)))
        """
    )
    assert "differentiate twice" in run(run_main, code)


def test_static_methods_that_read_the_constructor(run_main):
    code = SCALE.replace("    def forward", "    @staticmethod\n    def forward")
    code = code.replace("    def backward", "    @staticmethod\n    def backward")
    code += "x = torch.ones(1, requires_grad=True)\nScale(3)(x).backward()\nprint(x.grad.item())"
    assert run(run_main, code) == 3


@pytest.mark.parametrize(
    ("backward", "use"),
    [
        ("(self)", "(0.5 * loss(x * 2, 'a')).backward()"),
        ("(self, x, path)", "(0.5 * loss(x * 2, 'a')).backward()"),
        ("(self, grad)", "(0.5 * loss(x * 2, 'a')).backward()"),
        ("(self)", "loss.forward(x * 1, 'a')\nloss.backward()"),
        ("(self)", "y = x * 1\nloss.forward(y.data, 'a')\ng = loss.backward()\nprint(g.norm())"),
        ("(self)", "y = x * 1\nloss.forward(y, 'a')\ny.backward(loss.backward())"),
        ("(self)", "value = loss(x * 1, 'a')\nloss.backward()\nvalue.backward()"),
    ],
)
def test_a_torch7_loss_sends_its_gradient_exactly_once(run_main, backward, use):
    code = f"""
        class Loss(Function):
            def forward(self, x, path):
                self.slope = torch.ones_like(x) * 3
                return float((x * self.slope).sum())

            def backward{backward}:
                return self.slope
        loss, x = Loss(), torch.ones(1, requires_grad=True)
        """
    assert run(run_main, f"{tidy(code)}{use}\nprint(x.grad.item())") == 3


def test_flownets_kernels_are_replaced_only_on_request(run_main):
    code = """
        from _ext import channelnorm

        class Norm(Function):
            def __init__(self, degree=2):
                self.degree = int(degree)

            def forward(self, image):
                output = image.new()
                channelnorm.ChannelNorm_cuda_forward(image, output, self.degree)
                return output

        print(Norm()(torch.tensor([3.0, 4.0]).view(1, 2, 1, 1)).item())
        """
    with project({"main.py": IMPORTS + tidy(code)}) as folder:
        assert {f.code for f in codemods.run(write=True).open_findings} == {"EXT001", "EXT002"}
        assert not codemods.run(write=True, unsafe_fixes=True).open_findings
        assert run_main(folder) == 5


SHARING = STATIC.replace("return x", "ctx.mark_shared_storage((x, x))\n        return x")
CHANGES = {
    "FN004": [(SHARING, STATIC)],
    "FN002": [
        (f"{STATIC}y = Power(n=3)(x)", f"{STATIC}y = Power.apply(x, 3)"),
        (f"{STATIC}self.f = Power()", f"{STATIC}self.f = Power.apply"),
        (f"{STATIC}y = Power().apply(x)", f"{STATIC}y = Power.apply(x)"),
    ],
    "FN003": [
        (f"{STATIC}f = Power.apply\nf(x, 3)", f"{STATIC[:-1]}, None\nf = Power.apply\nf(x, 3)"),
    ],
    "FN005": [
        (
            f"{HINGE}def step(c, y):\n    c.forward(y, p)\n    c.backward()",
            f"{HINGE}def step(c, y):\n    c.forward(y, p)\n    y.backward(c.backward())",
        ),
    ],
}
NEAR_MISSES = {
    "FN001": [
        f"{STATIC}y = Power.apply(x)",
        STATIC.replace("    @staticmethod\n", "") + "y = Power.apply(x)",
        STATIC.replace("    @staticmethod\n", "") + "kinds = {'p': Power}\ny = kinds[k].apply(x)",
        f"from sympy import Function\n{SCALE}",
        f"from dolfin import *\n{SCALE}".replace("(Function)", "(Field)"),
        SCALE.replace("(Function):", "(Function):  # migrate: ignore"),
    ],
    "FN002": [f"{STATIC}y = Power.apply(x, 3)"],
    "FN003": [
        f"{STATIC}y = Power.apply(x)",
        STATIC.replace("return grad", "return both(grad)") + "Power.apply(x, 3)",
    ],
    "FN004": ["class Store:\n    def get(self):\n        return self.saved_variables"],
    "FN005": [
        f"{HINGE}hinge.forward(y, p)\ng = hinge.backward()\ntorch.autograd.backward([y], [g * 2])",
        f"{HINGE}def grad(y):\n    hinge.forward(y, p)\n    return hinge.backward()",
        HINGE.replace("(Function)", "") + "hinge.forward(y, p)\nhinge.backward()",
    ],
    "FN007": [STATIC],
}
REFUSED = SCALE.replace("(Function):", "(Function):  # here")
REPORTED = {
    "FN001": [
        f"{REFUSED}y = Scale.apply(x)\nself.scale = Scale(3)",
        REFUSED.replace("def backward", "def __call__"),
        REFUSED.replace("return grad * self.gain", "return self.next_functions"),
    ],
    "FN002": [f"{STATIC}y = Power(**options)(x)  # here"],
    "FN005": [f"{HINGE}hinge.forward(y, p)\ny = other\nhinge.backward()  # here"],
}


@table(CHANGES)
def test_changes(code, case):
    assert_changes(code, *case)


@table(NEAR_MISSES)
def test_near_misses(code, case):
    assert_unchanged(code, case)


@table(REPORTED)
def test_reports(code, case):
    assert_reports(code, case)


@pytest.mark.parametrize(
    ("constructor", "kept"),
    [
        ("super().__init__()  # first\n        self.k = f()", "# first\n        self.k = f()\n"),
        ("Function.__init__(self); self.k = f()", "self.k = f()\n"),
        ("super().__init__()", None),
    ],
)
def test_the_call_of_the_base_constructor_goes(constructor, kept):
    code = f"class Op(Function):\n    def __init__(self):\n        {constructor}\n"
    result, _ = rewrite("FN001", code + "    def forward(self, x):\n        return x")
    start = f"    def __init__(self):\n        {kept}\n" if kept else ""
    assert result.startswith(f"class Op:\n{start}    def __call__(self, x):")
