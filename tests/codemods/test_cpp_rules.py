"""The rules for C++ and CUDA, on text. test_cpp_builds.py compiles and runs their results."""

import codecs
import os

import pytest

from migrate import codemods
from migrate.codemods import registry
from migrate.codemods.native import lexer
from tests.codemods.tools import (
    assert_changes,
    assert_reports,
    assert_unchanged,
    contents,
    project,
    table,
    tidy,
)

TORCH = "#include <torch/extension.h>\n"
CONTEXT = "#include <ATen/cuda/CUDAContext.h>\n"
ALLOCATOR = "#include <c10/cuda/CUDACachingAllocator.h>\n"
BUILDER = "from torch.utils.cpp_extension import load\n"


def port(files, *, torch="1.0", select="CPP", unsafe=False):
    """The files after a run, and its open findings. A second run has to change nothing."""
    options = {"select": [select], "from_torch": torch, "unsafe_fixes": unsafe}
    with project(files) as folder:
        report = codemods.run(write=True, **options)
        assert not codemods.run(**options).changed
        return {
            name: data.decode() for name, data in contents(folder).items()
        }, report.open_findings


def body(code):
    return f"{TORCH}void f(at::Tensor x, int n) {{\n{tidy(code)}}}\n"


def assert_becomes(before, after, **options):
    files, findings = port({"op.cu": before}, **options)
    assert (files["op.cu"], findings) == (tidy(after), [])


def assert_stays_with_findings(code, **options):
    """There is an open finding on just the lines that end in `// here`."""
    files, findings = port({"op.cu": code}, **options)
    lines = enumerate(tidy(code).splitlines(), 1)
    assert files["op.cu"] == tidy(code)
    assert {f.line for f in findings} == {n for n, line in lines if line.endswith("// here")}
    return findings


@pytest.mark.parametrize(
    "rule", [r for r in registry.all_rules() if r.example.language == "cpp"], ids=lambda r: r.code
)
def test_example(rule):
    example = rule.example
    files = {"op.h": example.before, "op.cu": f'{TORCH}#include "op.h"'}
    files, findings = port(files, torch=example.from_torch, select=rule.code)
    assert files["op.h"] == tidy(example.after or example.before)
    assert [finding.code for finding in findings] == ([] if example.after else [rule.code])


LONG = "auto i = at::zeros({n}, x.options().dtype(at::kLong));\n"
BYTES = "auto m = at::zeros({n}, at::kByte);\n"

STATEMENTS = {
    "CPP002": [
        ("CHECK_EQ(x.dim(), 2) << n;", "TORCH_CHECK_EQ(x.dim(), 2) << n;"),
        ('AT_INDEX_ERROR("no ", n);', 'TORCH_CHECK_INDEX(false, "no ", n);'),
        ("y = ScalarConvert<int, std::pair<a, b>>::to(n);", "y = static_cast<std::pair<a, b>>(n);"),
        ('if (n) AT_WARN("a"); else g();', 'if (n) { TORCH_WARN("a"); } else g();'),
        ("g(x.toCFloat() > 0);", "g(x.item<float>() > 0);"),
        ("n = x.type().elementSizeInBytes();", "n = x.element_size();"),
        ("float s = x.sum().toCFloat();", "float s = x.sum().item<float>();"),
        ("g('\"'); AT_CHECK(n); g('\"');", "g('\"'); TORCH_CHECK(n); g('\"');"),
        ("g(1'000); AT_CHECK(n); g(2'000);", "g(1'000); TORCH_CHECK(n); g(2'000);"),
        ('g("//"); AT_CHECK(n);', 'g("//"); TORCH_CHECK(n);'),
        ("#define C(x) \\\n  AT_CHECK(x, #x)", "#define C(x) \\\n  TORCH_CHECK(x, #x)"),
        (
            "#if 0\nAT_CHECK(it's);\n#else\nAT_CHECK(n);\n#endif",
            "#if 0\nAT_CHECK(it's);\n#else\nTORCH_CHECK(n);\n#endif",
        ),
    ],
    "CPP003": [
        (
            'AT_DISPATCH_ALL_TYPES_AND_HALF(xs[0]->type(), "f", [&] { at::ones({1}, x.type()); });',
            'AT_DISPATCH_ALL_TYPES_AND(at::kHalf, xs[0]->scalar_type(), "f", '
            "[&] { at::ones({1}, x.type()); });",
        ),
        (
            'auto& t = x.type();\nAT_DISPATCH_ALL_TYPES(t, "f", g);',
            'auto& t = x.type();\nAT_DISPATCH_ALL_TYPES(t.scalarType(), "f", g);',
        ),
        (
            '#define RUN(T, F) AT_DISPATCH_ALL_TYPES(T, "f", F)\nRUN(x.type(), g);',
            '#define RUN(T, F) AT_DISPATCH_ALL_TYPES(T, "f", F)\nRUN(x.scalar_type(), g);',
        ),
    ],
    "CPP006": [
        (
            'THArgCheck(n, 2, "%d%% of %.1f" " is %" PRId64, n, g(1, 2), x.size(0));',
            'TORCH_CHECK(n, n, "% of ", g(1, 2), " is ", x.size(0));',
        ),
        ('THError("no \\"%s\\"\\n", name);', 'TORCH_CHECK(false, "no \\"", name, "\\"\\n");'),
        (
            'if (n) THArgCheck(n, 1, "a"); else THError("b");',
            'if (n) { TORCH_CHECK(n, "a"); } else TORCH_CHECK(false, "b");',
        ),
        ('#define NO THError("b")', '#define NO do { TORCH_CHECK(false, "b"); } while (0)'),
        ("THAssertMsg(n, text);", "TORCH_CHECK(n, text);"),
        ('THArgCheck(n, 1 /* first */, "no");', 'TORCH_CHECK(n, /* first */ "no");'),
    ],
    "CPP007": [
        ("at::ones(x.type(), x.sizes());", "at::ones(x.sizes(), x.type());"),
        ("at::full(x.type(), {n, 2}, 7);", "at::full({n, 2}, 7, x.type());"),
        ("at::range(0, n);", "at::range(0, n, 1);"),
        ("x[0].type().tensor();", "at::empty({0}, x[0].type());"),
        ("at::CPU(at::kInt).ones({n});", "at::ones({n}, at::device(at::kCPU).dtype(at::kInt));"),
        (
            "x.type().toScalarType(at::kInt).tensor({n});",
            "at::empty({n}, x.type().toScalarType(at::kInt));",
        ),
        (
            "at::Type& t = g();\nt.zeros({n});",
            "at::DeprecatedTypeProperties& t = g();\nat::zeros({n}, t);",
        ),
        ("auto& t = x.type();\nat::zeros(t, {n});", "auto& t = x.type();\nat::zeros({n}, t);"),
    ],
    "CPP008": [
        (
            BYTES + "x.masked_fill_(m, 0);\nx.masked_select(m);",
            BYTES.replace("Byte", "Bool") + "x.masked_fill_(m, 0);\nx.masked_select(m);",
        ),
        (
            BYTES + "g(m.data<uint8_t>());\nx.masked_fill_(m, 0);",
            BYTES + "g(m.data<uint8_t>());\nx.masked_fill_(m.to(at::kBool), 0);",
        ),
        (
            BYTES + "at::masked_select(x, 1 - m);",
            BYTES + "at::masked_select(x, (1 - m).to(at::kBool));",
        ),
        ("y.masked_fill_(x.t(), 0);", "y.masked_fill_(x.t().to(at::kBool), 0);"),
    ],
    "CPP009": [
        *(
            (LONG + before, LONG + after)
            for before, after in [
                ("y = 1 + i * 2 / n * 3;", 'y = 1 + at::div(i * 2, n, "trunc") * 3;'),
                ("y = i * -n / 2;", 'y = at::div(i * -n, 2, "trunc");'),
                (
                    "y = i / 2 / x.size(0);",
                    'y = at::div(at::div(i, 2, "trunc"), x.size(0), "trunc");',
                ),
                ("if (n) (i + 1) / -n;", 'if (n) at::div((i + 1), -n, "trunc");'),
                ("i /= n + 1;", 'i.div_(n + 1, "trunc");'),
                ("i[0].div_(i);", 'i[0].div_(i, "trunc");'),
                ("at::div_out(y, i, i);", 'at::div_out(y, i, i, "trunc");'),
                ("i = i.view(-1) / 2;", 'i = at::div(i.view(-1), 2, "trunc");'),
            ]
        ),
        ("y = std::get<1>(x.max(0)) / n;", 'y = at::div(std::get<1>(x.max(0)), n, "trunc");'),
        *(
            (f"{before}\ny = i / n;", f'{before}\ny = at::div(i, n, "trunc");')
            for before in [
                "auto top = x.topk(5);\nauto i = std::get<1>(top);",
                "auto j = x.argmax(1);\nauto i = at::cat({j, j}, 0);",
                "at::Tensor i(x.argmax(1));",
                "#ifdef A\nauto i = x.argmax();\n#else\nauto i = x.argmin();\n#endif",
                "auto see = [](const at::Tensor& t) {};\nauto i = x.argmax();\nsee(i);",
                "at::Tensor v, i;\nstd::tie(v, i) = x.sort(0);",
                "using namespace at;\nauto i = zeros({n}, kInt).sum({0}, true).clamp(0, n);",
                "#define WIDTH 4\nauto i = x.argmin() * WIDTH;",
            ]
        ),
        ("y = x.to(torch::kInt32) / n;", 'y = at::div(x.to(torch::kInt32), n, "trunc");'),
        ("g(x.data<long>());\ny = x / n;", 'g(x.data<long>());\ny = at::div(x, n, "trunc");'),
    ],
    "CPP013": [
        ("y = (x > 0) + x.lt(n);", "y = (x > 0).to(at::kByte) + x.lt(n).to(at::kByte);"),
        (
            "auto k = x > 0;\nx.masked_fill_(1 - k, 0);",
            "auto k = (x > 0).to(at::kByte);\nx.masked_fill_((1 - k).to(at::kBool), 0);",
        ),
        *(
            (f"auto k = 0 < x * 2;\n{use}", f"auto k = (0 < x * 2).to(at::kByte);\n{use}")
            for use in [
                "g(k.contiguous().data<uint8_t>());",
                "own(k);",
                "k += y;",
                "auto both = y & k;\nboth.argmax();",
                'AT_DISPATCH_ALL_TYPES(k.scalar_type(), "f", g);',
            ]
        ),
    ],
    "CPP014": [
        ("torch::full({3}, -1);", "torch::full({3}, -1, at::kFloat);"),
        ("y = at::arange(0, n) / 2;", "y = at::arange(0, n, at::kFloat) / 2;"),
        ("at::randint(3, 4, {2});", "at::randint(3, 4, {2}, at::kFloat);"),
        ("at::randperm(count);", "at::randperm(count, at::kFloat);"),
    ],
    "CPP012": [
        (
            "auto t = x.t();\nauto u = t.unsqueeze(0) * 2;\nauto y = at::ones_like(u);\nown(y);",
            "auto t = x.t();\nauto u = t.unsqueeze(0) * 2;\n"
            "auto y = at::ones_like(u).contiguous();\nown(y);",
        ),
        (
            "x.argmax(0).t().to(at::kFloat).view(-1);",
            "x.argmax(0).t().to(at::kFloat).contiguous().view(-1);",
        ),
        (
            "x.transpose_(0, 1);\nauto y = at::zeros_like(x);\ny.view(-1);",
            "x.transpose_(0, 1);\nauto y = at::zeros_like(x).contiguous();\ny.view(-1);",
        ),
        (
            "auto y = x.clone();\ng(x.contiguous(), y.data<float>());",
            "auto y = x.clone().contiguous();\ng(x.contiguous(), y.data<float>());",
        ),
    ],
}


@table(STATEMENTS)
def test_a_statement_is_rewritten(code, case):
    assert_becomes(*map(body, case))


@pytest.mark.parametrize(
    "code",
    [
        '// AT_CHECK(n);\n/* THCudaCheck(e); */ g("AT_CHECK(n)", R"(" THCState )");',
        "// a comment that goes on \\\nAT_CHECK(n);",
        'AT_ASSERTM(x.type().is_cuda(), "x");\ng(x.data<float>(), x.packed_accessor<float, 2>());',
        "at::zeros({n}, at::CUDA(at::kByte));\ng(x.type() == y.type());\nASSERT(x.type());",
        "int THREADS = 1, THBlock = 3;\nown.AT_CHECK(n);\nown::THCCeilDiv(n, THBlock);",
        "#define AT_CHECK(x) assert(x)\nAT_CHECK(n);",
        "#ifndef AT_CHECK\n#define AT_CHECK AT_ASSERT\n#endif\nAT_CHECK(n);",
        "struct ScalarConvert {};\nScalarConvert<int, float>::to(n);",
        "#ifndef TORCH_CHECK\n#define TORCH_CHECK AT_CHECK\n#endif",
        "#ifdef OLD\n#include <ATen/Half.h>\n#else\n#include <c10/util/Half.h>\n#endif",
        "if (layer.type().empty()) return;",
        "#define RUN(T) switch (T.scalarType())\nRUN(x.type());",
        "#if CUDA_VERSION < 9000\n__shfl_down(n, 1);\n#endif",
        BYTES + "g(m.data<uint8_t>());",
        "x.masked_fill_(x > 0, 0);\nauto m = x.eq(1) & x.lt(n);\nx.masked_select(m);",
        "auto k = x > 0;\ny = at::where(k & (x < n), x, x) + k.sum() + k.to(at::kFloat);",
        "std::cout << x;\nstd::vector<at::Tensor> v;\ng(static_cast<const at::Tensor&>(x));",
        "g(x.size(0) > 0, x.dim() == 2, own<T, n + 1>(x), at::ceil_div(n, 2) / 2);",
        "at::full({n}, 0.5);\nat::full({n}, 1, x.options());\nat::arange(n, at::kLong);",
        "y = x * 1.5 + x.argmax() * 2;\ny = x.t().clone().sum();",
        "#define HALF(a) (a / 2)\n#define ROWS(t) (t.size(0) / 2)\ng(HALF(n), ROWS(x));",
        "using namespace at;\nauto count = own(x);\ng(count > 0, scalar.to<float>() > 0);",
        "if (x.unheard_of() > 0) g(x.use_count() > 1);\nx.index({x > 0});",
        "y = x.size(0) / n + x.data<float>()[0] / 2 + n / 2;",
        "y = at::zeros({n}) / n + x.sqrt() / n + x / 2.0 + x.to(at::kFloat).div(n);",
        'AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "f", g);\ny = x.sum(0) / n;',
        LONG + "for (int i = 0; i < n; i++) { y = i / 2; }\n{ float a = 1, i = 2; y = i / 2; }",
        LONG + 'y = at::div(i, n, "floor") + i / at::ones({n});',
        "x = x.contiguous();\nauto y = at::zeros_like(x);\ng(y.data<float>());",
        "AT_CHECK(n);  // migrate: ignore[CPP002]\nTHCudaTensor* t;  /* migrate: ignore */",
        "// migrate: ignore-file[CPP]\nAT_CHECK(n);",
    ],
)
def test_it_stays(code):
    assert_becomes(body(code), body(code))


@pytest.mark.parametrize(
    "code",
    [
        "y = x / n;  // here",
        LONG + "y = i / 2.0;  // here\ny = 10 / i;  // here\ny = i / unknown;  // here",
        LONG + "i = i.to(at::kFloat);\ny = i / n;  // here",
        LONG + "auto j = i;\nwhile (n) {\ny = j / n;  // here\nj = j * x;\n}",
        LONG + "std::tie(i, y) = x.max(0);\ny = i / n;  // here",
        "std::vector<at::Tensor> v;\ny = v[0] / n;  // here",
        "at::Tensor own(int);\ny = own(n) / n;  // here",
        "#if CUDA_VERSION >= 8000\nTHCudaBlas_Hgemm(state);  // here\n#endif",
        "if (n) g(x.data<long>());\ny = x / n;  // here",
        "#ifndef A\nauto i = x.sqrt();\n#else\nauto i = x.argmax();\n#endif\ny = i / 2;  // here",
        LONG + "auto change = [](at::Tensor& t) {};\nchange(i);\ny = i / 2;  // here",
        LONG + "unseen(i);\ny = i / 2;  // here",
        LONG + "auto& same = i;\nsame = x;\ny = i / 2;  // here",
        LONG + "g(&i);\ny = i / 2;  // here",
        "at::Tensor* p = &x;\ny = (*p) / 2;  // here\ny = p->div(3);  // here",
        "for (auto& row : x.unbind(0)) y = row / 2;  // here",
        "y = std::get<0>(own()) / 2;  // here\ny = at::cat(all, 0) / 2;  // here",
        "y = (n ? x : y) / 2;  // here\ny = other.sum(0) / 2;  // here",
        "#define ROW(i, w) ((i) / (w))\ny = ROW(x, 4);  // here",
        "auto half = [](auto t) { return t / 2; };\ny = half(x);  // here",
        LONG + "at::addcdiv(i, i, i);  // here",
        LONG + "y = 1 + i * 1.5;  // here\ni.mul_(2.0);  // here\ny = i.clamp(0, 2.5);  // here",
        "at::full({n}, 1, at::device(at::kCUDA));  // here\nat::arange(0, unknown);  // here",
        "at::full({n}, 1, {at::kCUDA});  // here",
        "x.t().sigmoid().data<float>();  // here\nx.t().to(at::kInt).data<int>();  // here",
        "auto g = generator();\ng.manualSeed(1);  // here\nas_variable_ref(x);  // here",
        'n ? g() : THError("a"), g();  // here',
        "THArgCheck(n, 1, format, n);  // here",
        "THCState* state = at::globalContext().lazyInitCUDA();  // here\nown(state);",
        "auto state = at::globalContext().lazyInitCUDA();  // here\nown(state);",
        "p = THCudaMalloc(state, n);  // here\nerror = THCudaFree(state, p);  // here",
        "THCudaBlas_Hgemm(state);  // here\nTHCNumerics<float>::lt(a, b);  // here",
        "n = __shfl_down(n, 1);  // here\nat::gesv(x, x);  // here",
    ],
)
def test_it_is_reported(code):
    assert assert_stays_with_findings(body(code))


FILES = {
    "CPP001": [
        ("#include <TH/TH.h>  // BLAS", "#include <ATen/ATen.h>  // BLAS"),
        (CONTEXT + '#include "THC/THC.h"\n#include <THC/THCBlas.h>\nint n;', CONTEXT + "int n;"),
        ("#include <THC/THCNumerics.cuh>", "#include <ATen/ATen.h>\n" + CONTEXT),
        (
            f"#ifdef A\n{CONTEXT}#endif\n#include <THC/THC.h>",
            f"#ifdef A\n{CONTEXT}#endif\n{CONTEXT}",
        ),
        (
            "#include <THC/THCAtomics.cuh>\nauto s = at::cuda::getCurrentCUDAStream();",
            f"#include <THC/THCAtomics.cuh>\n{CONTEXT}auto s = at::cuda::getCurrentCUDAStream();",
        ),
    ],
    "CPP002": [
        (
            TORCH + "int n = at::cuda::ATenCeilDiv<int>(a, THCCeilDiv(b, c));",
            TORCH + "#include <ATen/ceil_div.h>\nint n = at::ceil_div<int>(a, at::ceil_div(b, c));",
        ),
        (
            TORCH
            + "void f() {\n#ifdef GPU\ng(at::globalContext().getCurrentCUDAStream());\n#endif\n}",
            f"{TORCH}#ifdef GPU\n{CONTEXT}#endif\n"
            "void f() {\n#ifdef GPU\ng(at::cuda::getCurrentCUDAStream());\n#endif\n}",
        ),
        (
            "#ifndef A_H\n#define A_H\nvoid f(at::Tensor x) { THCCeilDiv(1, 2); }\n#endif",
            "#ifndef A_H\n#define A_H\n#include <ATen/ceil_div.h>\n"
            "void f(at::Tensor x) { at::ceil_div(1, 2); }\n#endif",
        ),
        (
            "void f(at::Tensor x) { THCudaCheck(e); }",
            "#include <c10/cuda/CUDAException.h>\nvoid f(at::Tensor x) { C10_CUDA_CHECK(e); }",
        ),
        (
            TORCH + "#define FAST 1\n#if FAST\nint n = THCCeilDiv(1, 2);\n#endif",
            TORCH + "#define FAST 1\n#if FAST\n#include <ATen/ceil_div.h>\n#endif\n"
            "#if FAST\nint n = at::ceil_div(1, 2);\n#endif",
        ),
    ],
    "CPP004": [
        (
            CONTEXT + "THCState *state = at::globalContext().lazyInitCUDA();  // once\n"
            "void f() { curandState state; g(state); }",
            CONTEXT + "// once\nvoid f() { curandState state; g(state); }",
        ),
        (
            CONTEXT + "void f() {\n  auto s = at::globalContext().getTHCState();\n"
            "  THCudaCheck(THCudaMalloc(s, (void**)&p, n));\n  THCudaCheck(THCudaFree(s, p));\n}",
            CONTEXT + ALLOCATOR + "void f() {\n"
            "  *((void**)&p) = c10::cuda::CUDACachingAllocator::raw_alloc(n);\n"
            "  c10::cuda::CUDACachingAllocator::raw_delete(p);\n}",
        ),
    ],
}


@table(FILES)
def test_a_file_is_rewritten(code, case):
    assert_becomes(*case)


def test_division_goes_by_the_version_or_else_by_the_code():
    code = body("y = x.argmax() / n;")
    fixed = body('y = at::div(x.argmax(), n, "trunc");')
    assert_becomes(code, code, torch="1.8")
    assert_becomes(code, code, torch=None)
    assert_becomes(code + "AT_CHECK(1);", fixed + "TORCH_CHECK(1);", torch=None)
    assert_becomes(code + "x.data<T>();", fixed + "x.data<T>();", torch=None, unsafe=True)
    assert port({"op.cu": code, "checks.h": "AT_CHECK(1);"}, torch=None)[0]["op.cu"] == fixed
    assert_stays_with_findings(body("y = x.argmax() / n;  // here\nx.data<T>();"), torch=None)
    assert (
        port({"a/op.cu": code, "requirements.txt": "torch==1.2"}, torch=None)[0]["a/op.cu"] == fixed
    )


def test_members_and_templates_of_a_header_are_known():
    header = "struct State { at::Tensor index; int width; };\n"
    header += "template <typename T> T half(T a) { return (a + 1) / 2; }\n"
    code = body("y = s.index / 2;\ny = s.width / 2;\ny = half(x);\ny = half(n);")
    _, findings = port({"state.h": header, "op.cpp": f'#include "state.h"\n{code}'})
    assert [(f.path.name, f.line) for f in findings] == [("op.cpp", 4), ("op.cpp", 6)]


def test_a_returned_comparison_is_bytes_only_for_a_caller_in_the_file():
    code = TORCH + "at::Tensor above(at::Tensor x) { return x.gt(0); }\n"
    caller = "void f(at::Tensor x) { y = 1 - above(x); }\n"
    assert_becomes(code, code)
    assert_becomes(code + caller, code.replace("gt(0)", "gt(0).to(at::kByte)") + caller)


def test_bytes_and_default_dtypes_go_by_the_version():
    code = body("y = 1 - x.gt(0);  // here\nat::full({n}, 1);  // here\nx.data<T>();")
    assert_becomes(code, code, torch="1.8")
    assert_stays_with_findings(code, torch=None)


def test_a_definition_counts_only_where_it_is_included():
    use = "int n = CHECK_EQ(1, 2);\n"
    files = {
        "include/own.h": "#define CHECK_EQ(a, b) a == b\n",
        "src/shared.h": use,
        "src/own.cpp": f'{TORCH}#include "own.h"\n#include "shared.h"\n{use}',
        "src/glog.cpp": f"{TORCH}#include <glog/logging.h>\n{use}",
        "third_party/other.cpp": use,
        "src/torchs.cpp": TORCH + use,
    }
    expected = files | {"src/torchs.cpp": TORCH + use.replace("CHECK", "TORCH_CHECK")}
    assert port(files, torch=None) == (expected, [])


def test_sources_for_ffi_and_lua_are_left_to_the_other_rules():
    files = {
        "setup.py": BUILDER,
        "old/build.py": "from torch.utils.ffi import create_extension\n",
        "old/src/op.c": "#include <THC/THC.h>\nint f(THCudaTensor *x);\n",
    }
    assert port(files, torch=None) == (files, [])
    lua = {"op.c": files["old/src/op.c"]}
    assert port(lua, torch=None) == (lua, [])
    assert [f.code for f in port({"setup.py": BUILDER, **lua})[1]] == ["CPP010"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("latin-1"),
        lambda text: text.encode("utf-16"),
    ],
    ids=["crlf", "bom", "latin-1", "utf-16"],
)
def test_a_file_stays_as_it_was_saved(saved):
    before = TORCH + "extern THCState *s;\n#define N(a) \\\n\tTHCCeilDiv(a, 2) // é\nint n;"
    after = TORCH + "#include <ATen/ceil_div.h>\n#define N(a) \\\n\tat::ceil_div(a, 2) // é\nint n;"
    with project({"op.cu": saved(before)}) as folder:
        report = codemods.run(write=True)
        assert contents(folder) == {"op.cu": saved(after)}
    assert [(f.line, f.column, f.fixed) for f in report.findings] == [(2, 8, True), (4, 2, True)]


def test_only_the_given_paths_change_and_a_link_is_not_followed():
    old = body("AT_CHECK(n);")
    with project({"a.cpp": old, "b.cpp": old, "vendor/c.cpp": old}) as folder:
        os.symlink("a.cpp", "link.cpp")
        assert codemods.run(["b.cpp"]).to_json()["changed"] == ["b.cpp"]
        report = codemods.run(exclude=["vendor"], write=True)
        assert report.to_json()["changed"] == ["a.cpp", "b.cpp"]
        assert b"-AT_CHECK(n);\n+TORCH_CHECK(n);\n" in report.diff()
        assert (folder / "link.cpp").is_symlink()


def test_a_library_that_knows_nothing_of_torch_is_not_split_into_tokens(monkeypatch):
    monkeypatch.delattr(lexer, "_Lexer")
    with project({"vendor/a.cpp": '#include "a.h"\nCHECK_EQ(a / b, 1);', "vendor/a.h": "int a;"}):
        assert codemods.run().findings == []


def test_an_included_library_and_a_copy_of_torch_are_passed_over():
    files = {
        "op.cpp": "#include <ATen/ATen.h>\n#include <cub/warp.cuh>\nAT_CHECK(1);\n",
        "kernel.cu": "int n = __shfl(a, 0);\n",
        "vendor/cub/warp.cuh": "int n = __any(a);\n",
        "vendor/libtorch/ATen/ATen.h": "#include <TH/TH.h>\n#define AT_CHECK(x)\n",
    }
    after, findings = port(files, torch=None)
    assert after == files | {"op.cpp": files["op.cpp"].replace("AT_CHECK", "TORCH_CHECK")}
    assert [finding.path.name for finding in findings] == ["kernel.cu"]


def test_code_that_is_cut_off_anywhere_raises_nothing():
    whole = body(
        LONG + 'THArgCheck(i / 2, 1, "%d", at::zeros(x.type(), {n}).masked_select(m<a>(b)));\n'
        "#if A\nTHCState *s = c.lazyInitCUDA(); THCudaFree(s, p); i.clone().div(x.data<char>());"
    )
    pieces = [whole[:n] for n in range(len(whole))] + [TORCH + whole[n:] for n in range(len(whole))]
    with project({f"{n}.cu": piece for n, piece in enumerate(pieces[::3])}):
        assert codemods.run(from_torch="1.0").changed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            'a = {"cxx": ["-std=c++14"], "nvcc": ("-O2", "--std", "c++11")}',
            'a = {"cxx": [], "nvcc": ("-O2",)}',
        ),
        ('a = ["-g", "-D_GLIBCXX_USE_CXX11_ABI=0"]', 'a = ["-g"]'),
        ('a = ["-Xcompiler", "-std=gnu++11", "-g", "-std=c++17"]', 'a = ["-g"]'),
        (
            'a = ["-arch=sm_35", "-O2"]\nb = ["-gencode", "arch=compute_80,code=sm_80", "-g"]',
            'a = ["-O2"]\nb = ["-g"]',
        ),
        (
            'if new:\n    a.append("-gencode")\n    a.append("arch=compute_70,code=sm_70")\n'
            'a.append("-std=c++11")\na.append("-g")',
            'if new:\n    pass\na.append("-g")',
        ),
        ('a = [\n    "-std=c++11",  # why\n    "-g",\n]', '# why\na = [\n    "-g",\n]'),
    ],
)
def test_old_flags_are_deleted(before, after):
    assert_changes(
        "CPP011", BUILDER + before + "\nload(a)", BUILDER + after + "\nload(a)", torch="1.0"
    )


def test_other_flags_stay_or_are_reported():
    assert_unchanged("CPP011", 'a = ["-std=c++11"]')
    assert_unchanged("CPP011", BUILDER + 'Extension("cy", extra_compile_args=["-std=c++11"])')
    assert_unchanged("CPP011", BUILDER + 'a = ["-std=c++17", "-arch=sm_80"]', torch="2.1")
    assert_reports(
        "CPP011",
        BUILDER + 'a = "-O2 -std=c++11".split()  # here\n'
        'b = ["-gencode", "arch=compute_%d,code=sm_%d" % (n, n)]  # here\n'
        'c = f"-arch=sm_{n}"  # here\n'
        'd = [("_GLIBCXX_USE_CXX11_ABI", "0")]  # here\n'
        'os.environ["TORCH_CUDA_ARCH_LIST"] = "6.1;8.0"  # here',
    )


def test_a_cpp_extension_named_ext_is_not_taken_for_an_ffi_one():
    beside = {"setup.py": BUILDER + 'extension(name="points._ext")'}
    assert_unchanged("EXT001", "import points._ext\nfrom ._ext import gather", beside=beside)
    assert_reports("EXT001", "import boxes._ext  # here", beside=beside)
    beside["build.py"] = "create_extension('_ext.nms')"
    assert_reports("EXT001", "from ._ext import nms  # here", beside=beside)
