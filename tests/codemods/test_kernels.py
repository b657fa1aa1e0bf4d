"""The kernels here are made up, and are given the fingerprints of known ones."""

import pytest

from migrate import codemods
from migrate.codemods.kernels import cython, sources
from tests.codemods.tools import IMPORTS, contents, project, tidy

KERNEL = "__global__ void Fold(float* x) { if (x) { x[0] += 1; } }"
WRAPPER = IMPORTS + tidy(
    """
    from _ext import reorg_layer

    class Fold(Function):
        def __init__(self, stride):
            super(Fold, self).__init__()
            self.stride = stride

        def forward(self, x):
            step = self.stride
            n, c, h, w = x.size()
            out = x.new(n, c * step * step, h // step, w // step)
            reorg_layer.reorg_cuda(x, w // step, h // step, c * 4, n, step, 0, out)
            return out

        def backward(self, grad):
            result = grad.new()
            reorg_layer.reorg_cuda(grad, 0, 0, 0, 0, self.stride, 1, result)
            return result

    x = torch.arange(8.0).view(1, 2, 2, 2)
    """
)
FOLDED = [0, 4, 1, 5, 2, 6, 3, 7]
MAIN = WRAPPER + "print(Fold(2)(x).flatten().tolist())"


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setitem(sources.FINGERPRINTS, sources.fingerprint(KERNEL), "reorg")
    monkeypatch.setitem(sources.FINGERPRINTS, sources.fingerprint(KERNEL.lower()), "nms")


def open_codes(**options):
    return {f.code for f in codemods.run(write=True, from_torch="0.3", **options).open_findings}


def test_the_fingerprint_is_that_of_the_tokens_of_device_functions():
    laid_out = "#include <a.h>\r\n" + KERNEL.replace("{ if", "{ // }\r\n\tif /* a */") + "\nint b;"
    assert sources.fingerprint(laid_out) == sources.fingerprint(KERNEL)
    assert sources.fingerprint("__device__ f(){}") == sources.digest(
        ["__device__", "f", "(", ")", "{", "}"]
    )


def test_a_known_kernel_is_a_safe_fix(run_main):
    with project({"main.py": MAIN, "src/fold.cu": KERNEL}) as folder:
        assert open_codes() == set()
        assert run_main(folder) == FOLDED


def test_without_a_source_it_needs_consent(run_main):
    with project({"main.py": MAIN}) as folder:
        assert open_codes() == {"EXT001", "EXT007"}
        assert open_codes(unsafe_fixes=True) == set()
        assert run_main(folder) == FOLDED


CHANGED = KERNEL.replace("+= 1", "+= 2")


@pytest.mark.parametrize(
    "files",
    [
        {"src/fold.cu": CHANGED},
        {"src/fold.cu": KERNEL.lower()},  # the source of another op
        {"src/fold.c": "int reorg_cuda() { return 1; }"},
        {"src/fold.cu": CHANGED, "src/backup.cu": KERNEL},
        {"src/fold.cu": CHANGED, "src/backup.cu": KERNEL, "build.py": "objects = ['fold.cu.o']"},
        *(
            {"src/fold.cu": KERNEL, "main.py": MAIN.replace(old, new)}
            for old, new in [
                ("return out", "return out * 2"),
                ("return out", "out.clamp_(0)\n        return out"),
                ("return out", "out[0] = 0\n        return out"),
                ("return out", "return x"),
                ("return result", "return -result"),
                ("step = self.stride", "step = self.stride + 1"),
                ("step = self.stride", "step = self.stride; x = x.permute(0, 1, 3, 2)"),
                ("step, 0, out", "step, 1, out"),
            ]
        ),
    ],
)
def test_anything_else_is_reported_and_never_swapped(files):
    with project({"main.py": MAIN, **files}) as folder:
        assert "EXT007" in open_codes(unsafe_fixes=True)
        assert b"migrate" not in contents(folder)["main.py"]


def test_what_shares_the_import_fails_only_when_called(run_main):
    main = WRAPPER + tidy(
        """
        try:
            reorg_layer.other_cuda(x)
        except NotImplementedError as error:
            print('["%s", %d]' % (str(error).split()[0], Fold(2)(x).size(1)))
        """
    )
    with project({"main.py": main, "src/fold.cu": KERNEL}) as folder:
        assert open_codes() == open_codes() == {"EXT007"}
        assert run_main(folder) == ["other_cuda", 8]


BOXES = "[[20, 20, 29, 29, 0.1], [0, 0, 9, 9, 0.9], [0, 0, 9, 6, 0.5]]"


def test_nms_keeps_its_wrapper_and_loses_its_guard(run_main):
    wrapper = """
        from ._ext import nms

        def suppress(dets, thresh):
            keep, count = dets.new(dets.size(0), 1).int(), dets.new(1).int()
            nms.nms_cuda(keep, dets, count, thresh)
            return keep[:count[0]]
        """
    main = f"""
        import torch
        if torch.cuda.is_available():
            from boxes.gpu import suppress
        print(suppress(torch.tensor({BOXES}), 0.5).tolist())
        """
    files = {"main.py": main, "boxes/gpu.py": wrapper, "boxes/src/a.cu": KERNEL.lower()}
    with project(files) as folder:
        assert open_codes() == set()
        assert run_main(folder) == [[0], [1]]


CYTHON_MAIN = f"""
    import numpy as np
    from utils.cpu_nms import cpu_nms
    from utils import cython_bbox, cython_nms
    dets = np.array({BOXES}, "float32")
    overlap = cython_bbox.bbox_overlaps(dets[1:2], dets[2:]).round(3).astype(float).round(3)
    print([cpu_nms(dets, 0.7), cython_nms.nms(dets, 0.7).tolist(), overlap.tolist()])
    """


def test_cython_gets_a_module_that_stands_in(run_main):
    with project({"main.py": CYTHON_MAIN, "utils/__init__.py": ""}) as folder:
        assert open_codes() == {"EXT008"}
        assert "utils/cpu_nms.py" not in contents(folder)
        assert open_codes(unsafe_fixes=True) == set()
        # An overlap of 7 / 10 in float32 lies below the double 0.7.
        assert run_main(folder) == [[1, 2, 0], [0, 1], [[0.7]]]


def test_cython_is_known_by_its_source(monkeypatch):
    source = "def cpu_nms(a, np.float b):\n    return inner(a)\ncdef list inner(a):\n    return a\n"
    monkeypatch.setitem(
        cython.FINGERPRINTS, cython.fingerprint(cython.functions(source)["cpu_nms"]), "by score"
    )
    files = {"main.py": "from utils.cpu_nms import cpu_nms", "utils/__init__.py": ""}
    with project({**files, "utils/cpu_nms.pyx": source.replace("np.float", "np.float64")}):
        assert codemods.run(from_torch="0.3").to_json()["changed"] == ["utils/cpu_nms.py"]
    with project({**files, "utils/cpu_nms.pyx": source.replace("return a", "return a[1:]")}) as at:
        assert open_codes(unsafe_fixes=True) == {"EXT008"}
        assert "utils/cpu_nms.py" not in contents(at)


def test_warp_ctc(run_main):
    main = """
        import torch
        from warpctc_pytorch import CTCLoss
        one = torch.ones(1).int()
        loss = CTCLoss(size_average=True)(torch.zeros(1, 1, 4), one, one, one)
        print(loss.exp().round().tolist())
        """
    with project({"main.py": main}) as folder:
        assert open_codes() == {"EXT009"}
        assert open_codes(unsafe_fixes=True) == set()
        assert run_main(folder) == [4]


def test_synchronised_batch_norm_runs_on_a_cpu(run_main):
    main = """
        import queue
        import torch
        import _ext

        def _act_forward(ctx, x):
            _ext.elu_cuda(x)

        class Sync(torch.autograd.Function):
            @classmethod
            def forward(cls, ctx, x, weight, bias, running_mean, running_var, extra,
                        training=True, momentum=0.1, eps=0.0, activation="none", slope=0.01):
                running_mean.mul_(1 - ctx.momentum).add_(ctx.momentum * mean)
                running_var.mul_(1 - ctx.momentum).add_(ctx.momentum * var * n / (n - 1))
                run(_ext.bn_forward_cuda, x)
                _act_forward(ctx, x)
                return x

        inplace_abn_sync = Sync.apply

        class Norm:
            devices = []

            def forward(self, x, one):
                if x.get_device() == self.devices[0]:
                    extra = {"master_queue": queue.Queue(0)}
                return inplace_abn_sync(x, -2 * one, one, 0 * one, one.clone(), extra, eps=1e-9)

        x = torch.tensor([[1.0], [3.0]])
        Norm().forward(x, torch.ones(1))
        print(x.tolist())
        """
    with project({"main.py": main}) as folder:
        assert open_codes(unsafe_fixes=True) == set()
        assert run_main(folder) == [[-1], [3]]
    # Without a kernel that is replaced, the Module still needs its GPU.
    with project({"main.py": main.replace("bn_forward_cuda", "forward")}) as folder:
        open_codes(unsafe_fixes=True)
        assert b"is_cuda" not in contents(folder)["main.py"]


@pytest.mark.parametrize(
    ("call", "is_reported"),
    [
        ("Correlation(4, 1, 4, 1, 1, 0)", True),
        ("Correlation(corr_multiply=1)", False),
        ("Correlation(corr_multiply=flag)", False),
        ("ConvOffset2d(4, 4, 3, dilation=(1, 2))", True),
        ("ConvOffset2d(4, 4, 3, dilation=(2, 2))", False),
    ],
)
def test_settings_that_no_op_has_are_reported(call, is_reported):
    with project({"main.py": f"# corr_cuda_forward\n{call}"}):
        assert bool(open_codes()) == is_reported


def test_position_sensitive_pooling_is_not_sent_to_roi_pool():
    with project({"main.py": "from _ext import psroi_pooling\npsroi_pooling.run()"}):
        (finding,) = codemods.run(from_torch="0.3").open_findings
    assert "`migrate.ops.ps_roi_pool`" in finding.message
