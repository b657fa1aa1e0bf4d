"""`--swap-kernels`. The extension here is made up, and is given the fingerprints of known ones."""

from pathlib import Path

import pytest

from migrate import bindings, codemods
from migrate.codemods.index.project import Project
from migrate.codemods.kernels import sources
from migrate.codemods.kernels.bindings import BINDINGS, Binding
from migrate.codemods.kernels.extensions import Extensions
from migrate.codemods.native.project import NativeProject
from tests.codemods.tools import assert_changes, assert_unchanged, contents, project, rewrite, tidy

SOURCES = {
    "boxes/csrc/module.cpp": """
        #include "api.h"
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
          m.def("keep", &keep, "the boxes that stay");
          m.def("blur", &blur);
        }
        """,
    "boxes/csrc/api.h": """
        #include <torch/extension.h>
        #define EDGE 1
        at::Tensor keep_cuda(at::Tensor boxes, float limit);
        at::Tensor blur(at::Tensor x);
        at::Tensor keep(at::Tensor boxes, float limit) {
          AT_CHECK(boxes.type().is_cuda(), "not on a GPU");
          return keep_cuda(boxes, limit);
        }
        """,
    "boxes/csrc/cuda/keep.cu": """
        #include <THC/THC.h>
        #include "../api.h"
        namespace {
        const int kThreads = 64;
        template <typename T> struct Side { __device__ T of(T* b) { return b[2] - b[0] + EDGE; } };
        __global__ void mark(float* b, float limit) { b[4] = Side<float>().of(b) > limit; }
        }
        at::Tensor keep_cuda(at::Tensor boxes, float limit) {
          THCState *state = at::globalContext().lazyInitCUDA();
          void* room = THCudaMalloc(state, 8);
          mark<<<THCCeilDiv(9, kThreads), kThreads>>>(boxes.data<float>(), limit);
          THCudaFree(state, room);
          THCudaCheck(cudaGetLastError());
          return boxes.sort(0, false);
        }
        at::Tensor blur(at::Tensor x) { THCudaTensor* old = nullptr; return x; }
        """,
}
SETUP = """
    from setuptools import setup
    from torch.utils.cpp_extension import CUDAExtension

    modules = [CUDAExtension("boxes._C", ["boxes/csrc/module.cpp", "boxes/csrc/cuda/keep.cu"])]
    setup(name="boxes", ext_modules=modules)
    """
WRAPPER = """
    from boxes import _C

    def keep(rows):
        if not rows.is_cuda:
            raise NotImplementedError
        else:
            # Half of a box may be covered.
            return _C.keep(rows, 0.5)
    """
MAIN = """
    import torch
    from boxes.wrapper import keep
    rows = torch.tensor([[20, 20, 29, 29, 0.1], [0, 0, 9, 6, 0.5], [0, 0, 9, 9, 0.9]])
    print(keep(rows).tolist())
    """
FILES = {
    **SOURCES,
    "setup.py": SETUP,
    "boxes/__init__.py": "",
    "boxes/wrapper.py": WRAPPER,
    "main.py": MAIN,
}


def fingerprint(files):
    root = Path("/project")
    native = NativeProject({root / name: tidy(text) for name, text in files.items()}, {})
    extensions = Extensions(native, Project(root, {}))
    return extensions.fingerprint(extensions.all[0], "keep")


def changed(files, old, new):
    assert any(old in text for text in files.values())
    return {name: text.replace(old, new) for name, text in files.items()}


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setitem(BINDINGS, fingerprint(SOURCES), Binding("keep", "mmdet_nms"))


def run(**options):
    return codemods.run(write=True, from_torch="1.0", select=["EXT", "CPP"], **options)


def still_open(report):
    return [(finding.path.name, finding.code) for finding in report.open_findings]


def test_every_replacement_exists():
    assert {binding.replacement for binding in BINDINGS.values()} | {"stand_in"} == {
        *bindings.__all__
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("> limit", ">= limit"),
        ("EDGE 1", "EDGE 0"),
        ("#define EDGE", "#define THCCeilDiv(a, b) ((a) / (b))\n#define EDGE"),
        ("#define EDGE", "#define sort topk\n#define EDGE"),
        ("b[2] - b[0]", "b[3] - b[1]"),
        ("kThreads = 64", "kThreads = 1"),
        ("sort(0, false)", "sort(0, true)"),
        ("keep_cuda(boxes, limit);", "keep_cuda(boxes + 1, limit);"),
        ("(), limit);", "(), limit / 2);"),
    ],
)
def test_host_code_macros_and_constants_count(old, new):
    assert fingerprint(changed(SOURCES, old, new)) != fingerprint(SOURCES)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("AT_CHECK(boxes.type().is_cuda()", "TORCH_CHECK(boxes.is_cuda() /* now */"),
        ("data<float>", "data_ptr<float>"),
        ("at::Tensor", "torch::Tensor"),
        ("kThreads>>>", "kThreads, 0, at::cuda::getCurrentCUDAStream()>>>"),
        ("#define EDGE", "#define data_ptr data\n#define EDGE"),
        ("return x;", "return x * 2;"),
        ("\n", "\r\n"),
    ],
)
def test_the_usual_mends_and_other_functions_do_not_count(old, new):
    assert fingerprint(changed(SOURCES, old, new)) == fingerprint(SOURCES)


@pytest.mark.parametrize(
    ("option", "is_swapped"),
    [
        ('extra_compile_args=["-Dsort=topk"]', False),
        ('extra_compile_args={"nvcc": ["-D", "THCCeilDiv=min"]}', False),
        ('define_macros=[("float", "double")]', False),
        ('define_macros=[("WITH_CUDA", None)], extra_compile_args=["-DNDEBUG"]', True),
    ],
)
def test_a_macro_of_the_build_counts_if_the_code_uses_it(option, is_swapped):
    with project(changed(FILES, 'keep.cu"])', f'keep.cu"], {option})')) as folder:
        run(swap_kernels=True)
        assert any(b"mmdet_nms" in data for data in contents(folder).values()) == is_swapped


def test_an_old_copy_beside_a_changed_source_proves_nothing():
    files = changed(SOURCES, "> limit", ">= limit")
    files["boxes/csrc/cuda/backup.cu"] = SOURCES["boxes/csrc/cuda/keep.cu"]
    assert fingerprint(files) != fingerprint(SOURCES)


def test_a_swapped_project_runs_and_its_sources_stay(run_main):
    with project(FILES) as folder:
        before = contents(folder)
        assert run(swap_kernels=True).exit_status == 0
        after = contents(folder)
        assert run_main(folder) == [0, 2]
        for again in (run(swap_kernels=True), run()):
            assert not again.rewrites
            assert not again.findings
    assert all(after[name] == before[name] for name in SOURCES)
    assert b"ext_modules=[]" in after["setup.py"]
    assert b"CUDAExtension" not in after["setup.py"]
    assert b"\n    # Half of a box may be covered.\n    return" in after["boxes/wrapper.py"]


def test_the_rewrite_names_the_option_and_can_be_followed_by_it(run_main):
    with project(FILES) as folder:
        report = run()
        assert still_open(report) == [("keep.cu", "CPP010")]
        assert all("--swap-kernels" in finding.message for finding in report.findings)
        assert b"migrate" not in contents(folder)["boxes/wrapper.py"]
        (folder / "migrate.toml").write_text("swap-kernels = true\n")
        assert run().exit_status == 0
        assert run_main(folder) == [0, 2]


@pytest.mark.parametrize(
    "files",
    [
        changed(FILES, "sort(0, false)", "sort(0, true)"),
        changed(FILES, '"the boxes that stay"', 'py::arg("boxes"), py::arg("limit") = 0.3'),
    ],
)
def test_a_fork_is_rewritten_and_reported(files):
    with project(files) as folder:
        report = run(swap_kernels=True)
        assert ("wrapper.py", "EXT010") in still_open(report)
        assert not any("With --swap-kernels" in finding.message for finding in report.findings)
        assert b"migrate" not in contents(folder)["boxes/wrapper.py"]
        assert b"THCudaCheck" not in contents(folder)["boxes/csrc/cuda/keep.cu"]


def test_what_has_no_replacement_is_reported_and_fails_when_called(run_main):
    main = """
        from boxes._C import blur, keep
        try:
            blur(1)
        except NotImplementedError as error:
            print('["%s", "%s"]' % (str(error).split()[0], keep.__name__))
        """
    with project({**FILES, "main.py": main}) as folder:
        assert still_open(run(swap_kernels=True)) == still_open(run()) == [("main.py", "EXT010")]
        assert run_main(folder) == ["`blur`", "mmdet_nms"]


@pytest.mark.parametrize(
    "line",
    [
        "from . import _C",
        "import boxes._C as _C",
        "from . import csrc, _C",
        "try: from boxes import _C\n    except ImportError: raise",
        "from torch.utils.cpp_extension import load\n    _C = load('b', ['csrc/module.cpp'])",
    ],
)
def test_each_way_to_get_the_module(line, run_main):
    with project(changed(FILES, "from boxes import _C", line)) as folder:
        assert run(swap_kernels=True).exit_status == 0
        assert run_main(folder) == [0, 2]


def test_a_mark_tabs_and_crlf_give_the_same_swap(run_main):
    saved = {
        name: tidy(text).replace("    ", "\t").replace("\n", "\r\n").encode("utf-8-sig")
        for name, text in FILES.items()
    }
    with project(saved) as folder:
        assert run(swap_kernels=True).exit_status == 0
        assert run_main(folder) == [0, 2]
        wrapper = contents(folder)["boxes/wrapper.py"]
    assert wrapper.count(b"\n") == wrapper.count(b"\r\n")
    assert b"\n " not in wrapper


def test_another_module_of_the_name_stays():
    other = "from torch import _C\nfrom detectron2 import _C as theirs\ntheirs.keep(_C.keep)"
    with project({**FILES, "other.py": other}) as folder:
        run(swap_kernels=True)
        assert contents(folder)["other.py"] == tidy(other).encode()


def test_sources_are_rewritten_while_a_file_still_imports_them():
    with project({**FILES, "other.py": "from boxes import _C  # migrate: ignore"}) as folder:
        run(swap_kernels=True, exclude=["setup.py"])
        assert b"THCudaCheck" not in contents(folder)["boxes/csrc/cuda/keep.cu"]


def test_all_that_the_script_built_gets_a_stand_in(run_main):
    more = 'CUDAExtension("boxes.soft", ["boxes/soft.pyx"]), CUDAExtension("boxes._C"'
    files = {
        **changed(FILES, 'CUDAExtension("boxes._C"', more),
        "boxes/soft.pyx": "def soft(): pass",
    }
    with project({**files, "boxes/__init__.py": "from .soft import soft"}) as folder:
        assert still_open(run(swap_kernels=True)) == [("__init__.py", "EXT010")]
        assert run_main(folder) == [0, 2]


def test_flownet_is_swapped_anyway_and_the_option_drops_its_sources(monkeypatch):
    kernel = "#include <THC/THC.h>\n__global__ void norm(float* x) { THCudaTensor* old; }"
    monkeypatch.setitem(sources.FINGERPRINTS, sources.fingerprint(kernel), "shims.ChannelNorm")
    files = {
        "norm.cu": kernel,
        "norm.cc": SOURCES["boxes/csrc/module.cpp"].replace("keep", "forward"),
        "api.h": "#include <torch/extension.h>",
        "setup.py": """
            from torch.utils.cpp_extension import CUDAExtension
            setup(ext_modules=[CUDAExtension("channelnorm_cuda", ["norm.cc", "norm.cu"])])
            """,
        "norm.py": """
            import channelnorm_cuda
            from torch.autograd import Function

            class Norm(Function):
                @staticmethod
                def forward(ctx, image):
                    output = image.new()
                    channelnorm_cuda.forward(image, output, 2)
                    return output
            """,
    }
    with project(files) as folder:
        (finding,) = run().open_findings
        assert "--swap-kernels" in finding.message
        assert b"shims.ChannelNorm" in contents(folder)["norm.py"]
    with project(files):
        assert run(swap_kernels=True).exit_status == 0
        assert not run().findings


def test_a_wrapper_refuses_the_cpu_only_for_a_function_of_the_users():
    code = """
        from migrate import bindings

        _C = bindings.stand_in("a.cpp", nms=bindings.nms, blur=my_kernel)

        def blur(x):
            assert x.is_cuda
            return _C.blur(x)

        def keep(x, y):
        {}
        """
    before = """\
    assert x.is_cuda and y is not None
            if x.is_cuda:
                kept = _C.nms(x, y, 0.5)
            else:
                raise NotImplementedError("no CPU")"""
    after = "    assert y is not None\n            kept = _C.nms(x, y, 0.5)"
    assert_changes("EXT010", code.format(before), code.format(after))


def test_early_max_pooling_needs_consent():
    code = "b.SpatialAdaptiveMaxPooling_updateOutput(b.library_state, x, y, places, 7, 7)"
    result, (finding,) = rewrite("EXT011", code, torch="0.2", unsafe=False)
    assert result == tidy(code)
    assert "--unsafe-fixes" in finding.message


def test_a_dirty_input_that_is_returned_under_another_name_keeps_its_mark():
    code = """
        class Double(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.mark_dirty(x)
                y = x.mul_(2)
                return y
        """
    assert_unchanged("FN012", code)
