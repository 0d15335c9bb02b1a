"""What Apple's compilers would refuse, as far as it can be found out without them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
KERNELS = ROOT / "src" / "backends" / "metal" / "kernels"
CLANG = ROOT / ".env" / "simulator" / "bin" / "clang-19"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a Mac has the real compilers")


def spaceless_pointers(source):
    """Section 4 of the specification. In formatted code, only a declarator's * or & follows a name with no gap."""
    source = re.sub(r'//.*|"[^"\n]*"', "", source)
    found = []
    for declarator in re.finditer(r"(?<=[\w>])[*&]+(?=[ >,)\n])", source):
        before = source[max(0, declarator.start() - 200) : declarator.start()]
        while (shorter := re.sub(r"<[^<>]*>", "", before)) != before:
            before = shorter
        written = re.split(r"[(,;{}<]", before)[-1]
        if not re.search(r"\b(device|constant|thread|threadgroup|SKERRY_MEMORY|SKERRY_OWN)\b", written):
            found.append(written.strip() + declarator[0])
    return found


def test_every_pointer_and_reference_names_its_address_space():
    planted = "void f(const device A<b, c>& a, const A<d>& b) { float* p = x * y & z; static_cast<thread int*>(p); }"
    assert spaceless_pointers(planted) == ["const A&", "float*"]
    for path in [*KERNELS.iterdir(), *(ROOT / "src" / "portable").rglob("*.h")]:
        assert spaceless_pointers(path.read_text()) == [], path


def clang(build_dir, path, macros, *options):
    folders = [HERE / "simulator" / "include", build_dir / "layers" / "portable", build_dir / "layers" / "metal"]
    command = [CLANG, f"@{HERE / 'simulator' / 'flags.txt'}", *(f"-I{folder}" for folder in folders), path]
    command += ["-D__METAL_VERSION__=400", *(f"-DSKERRY_{name}={value}" for name, value in macros.items())]
    result = subprocess.run([*command, *options], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def liberties(build_dir, path, macros):
    """What C++ for OpenCL accepts and Metal does not, in the syntax tree of our own namespace and of the kernel."""
    tree = clang(build_dir, path, macros, "-fsyntax-only", "-Xclang", "-ast-dump")
    ours = [part for part in re.split(r"\n[|`]-", tree.stdout) if re.match(rf".* (skerry|{path.stem} '.*)\n", part)]
    text = "\n".join(ours)
    found = re.findall(r"LambdaExpr|GotoStmt|-(?:public|private|protected) '|'float4'.*<BitCast>", text)
    # Memory that becomes `thread`. Copying a struct does that here, and Metal allows it; bfloat is a struct only here.
    lines = text.splitlines()
    for number in (i for i, line in enumerate(lines) if "<AddressSpaceConversion>" in line):
        source = lines[number + 1]
        is_copy = "CXXConstructExpr" in lines[number - 1] or any(
            "'operator='" in line for line in lines[number - 3 : number]
        )
        if re.search(r"'(const )?__(global|local)", source) and not is_copy and "bfloat" not in source:
            found.append(source.strip("|`- "))
    return found


@pytest.mark.parametrize(
    "statement",
    [
        "thread float* p = x;",
        "struct S { void f() {} }; ((device S*)x)->f();",
        "[] {}();",
        "float4 v = (float4)ulong2(0, 0);",
    ],
)
def test_a_planted_liberty_is_found(build_dir, tmp_path, statement):
    path = tmp_path / "planted.metal"
    path.write_text(f"#include <metal_stdlib>\nvoid planted(device float* x) {{ {statement} }}")
    assert liberties(build_dir, path, {})


# Functions that are not templates are all in the tree, whichever op or format is chosen.
LAUNCHERS = {
    "map_elements<0, 1>": "Swiglu",
    "cast_elements<0>": "Conversion<portable::ScalarF16, portable::ScalarI32>",
    "move_elements<0>": "Pad",
    "index_elements<0, 1>": "RopeTable",
    "fold_rows<0, 1, 2, 3>": "MaskedSoftmax",
    "scan_states<4, 0, 1, 2, 3, 4>": "SsmScan",
}
MACROS = {"FORMAT": "portable::Q4_K", "KEYS": "portable::Q8_0", "VALUES": "portable::Q4_0", "SIZE": 128, "TOKENS": 4}
MACROS |= {"WEIGHT": "half", "ACTIVATION": "half", "QUERY": "half", "TYPE": "bfloat", "TENSORS": 0}
VARIANTS = {
    "portable_op": [{"LAUNCHER": launcher, "OP": f"portable::{op}"} for launcher, op in LAUNCHERS.items()],
    "matmul": [MACROS, MACROS | {"TENSORS": 1, "FORMAT": "portable::IQ2_XXS"}],
}


@pytest.mark.parametrize("path", sorted(KERNELS.glob("*.metal")), ids=lambda path: path.stem)
def test_a_kernel_takes_no_liberty_of_the_simulator(build_dir, path):
    for macros in VARIANTS.get(path.stem, [MACROS]):
        assert liberties(build_dir, path, macros) == []


def beyond_cpp14(build_dir, path, macros):
    """Metal 3.2 is C++14. Clang takes three later forms there with only a warning, which dialect.h turns off."""
    options = [f"--system-header-prefix={prefix}" for prefix in ["metal_", "MetalPerformance"]]
    options += ["-Wno-error", "-Wpre-c++17-compat-pedantic", "-O0", "-S", "-emit-llvm", "-o", "-"]
    code = clang(build_dir, path, macros, *options)
    warnings = re.findall(r"warning: (.*) incompatible with C\+\+ standards before C\+\+17", code.stderr)
    found = [text for text in warnings if not text.startswith(("nested namespace", "constexpr if", "hexadecimal"))]
    # In C++14 a static member has no storage unless it is also defined. A name that ends in I...E is a template's.
    return found + re.findall(
        r"^@(_ZN6skerry\w*\dk[A-Z][a-z]*(?:[A-Z][a-z]+)*E) = linkonce_odr", code.stdout, re.MULTILINE
    )


@pytest.mark.parametrize(
    "statement", ["if (int i = x[0]; i > 0) x[1] = i;", "const constant int& i = skerry::S::kLeastSize; x[0] = i;"]
)
def test_a_planted_use_of_cpp17_is_found(build_dir, tmp_path, statement):
    path = tmp_path / "planted.metal"
    member = "namespace skerry { struct S { static constant constexpr int kLeastSize = 1; }; }"
    path.write_text(f"#include <metal_stdlib>\n{member}\nvoid planted(device int* x) {{ {statement} }}")
    assert len(beyond_cpp14(build_dir, path, {})) == 1


@pytest.mark.parametrize("path", sorted(KERNELS.glob("*.metal")), ids=lambda path: path.stem)
def test_a_kernel_keeps_to_what_metal_3_takes_of_cpp17(build_dir, path):
    for macros in VARIANTS.get(path.stem, [MACROS]):
        assert beyond_cpp14(build_dir, path, macros) == []


SDK_HEADERS = ["CoreFoundation/CoreFoundation", "IOSurface/IOSurfaceRef", "TargetConditionals", "dispatch/dispatch"]
SDK_HEADERS += ["mach/mach", "objc/message", "objc/runtime"]


def test_the_apple_driver_type_checks_against_metal_cpp(tmp_path):
    for name in SDK_HEADERS:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.h").write_text(f'#include "{HERE / "macos_sdk.h"}"\n')
    folders = [tmp_path, ROOT / ".env" / "apple" / "mlx" / "include" / "metal_cpp", ROOT / ".env" / "libs" / "include"]
    command = [CLANG, "--no-default-config", "-std=c++20", "-fblocks", "-fsyntax-only", "-Wall", "-Wextra", "-Werror"]
    command += [f"-I{ROOT / 'src'}", *(f"-isystem{folder}" for folder in folders), KERNELS.parent / "apple_driver.cpp"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
