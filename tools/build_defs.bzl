"""The C++ rules of this project: cc_library, cc_binary and cc_test with Plait's conventions.

- The compiler never fuses a multiplication with an addition, so that every back end rounds alike.
- Warnings are errors only if `tools/bazel` sees PLAIT_WERROR=1, since each new compiler has more.
- Every header, in `hdrs` or in `srcs`, is included as "plait/<package>/<file>".
- Under GCC, common outside headers come precompiled: `precompiled` is "library", "test" or None.
  A target with `copts` does without.
- A target that needs CUDA says `target_compatible_with = requires_cuda()`. In a CPU-only build,
  `//...` skips it and whatever depends on it. To depend on it only where it exists, use
  `select({"//third_party:has_cuda": [...], "//conditions:default": []})`.
"""

_WARNINGS = [
    "-Wall",
    "-Wextra",
    "-Wshadow",
] + select({
    Label("//tools:warnings_are_errors"): ["-Werror"],
    "//conditions:default": [],
}) + [
    "-Wno-missing-field-initializers",  # Designated initialisers leave defaults out on purpose.
]

# Another workspace has flags of its own for those of .bazelrc, and may have a fussier compiler.
_IS_DEPENDENCY = Label("//:plait").workspace_name != ""

COPTS = (["-std=c++20", "-fno-fast-math", "-w"] if _IS_DEPENDENCY else _WARNINGS) + ["-ffp-contract=off"]

# Tests spend their time in the libraries. _FORTIFY_SOURCE warns when optimisation is off.
TEST_COPTS = ["-O0", "-U_FORTIFY_SOURCE"]

_CLANG_COPTS = [
    "-Wno-bitwise-conditional-parentheses",  # Formulas join conditions with |, which has no branch.
    "-Wno-unknown-pragmas",  # GCC's ivdep.
]

# Collecting garbage only from 512 MiB on saves GCC a tenth of its time on large sources.
_GCC_COPTS = ["--param=ggc-min-heapsize=524288"]

_UNDER_PLAIT = {"include_prefix": "plait", "strip_include_prefix": "/"}

def requires_cuda():
    """Returns the `target_compatible_with` of a target that cannot be built without CUDA."""
    return select({
        Label("//third_party:has_cuda"): [],
        "//conditions:default": ["@platforms//:incompatible"],
    })

def _private_headers(name, srcs):
    """Bazel prefixes only `hdrs`, so headers in `srcs` get a library. Returns it as deps."""
    headers = [s for s in srcs if s.endswith((".h", ".def"))] if type(srcs) == "list" else []
    if not headers:
        return []
    native.cc_library(
        name = name + "_private_headers",
        hdrs = headers,
        visibility = ["//visibility:private"],
        **_UNDER_PLAIT
    )
    return [name + "_private_headers"]

def _without_def_files(srcs):
    return [s for s in srcs if not s.endswith(".def")] if type(srcs) == "list" else srcs

def _flags(precompiled, copts):
    # GCC can crash on a header that was precompiled with other flags.
    header = ["-include", "plait_%s.h" % precompiled] if precompiled and not copts else []
    own = select({Label("//tools:clang"): _CLANG_COPTS, "//conditions:default": _GCC_COPTS + header})
    return COPTS + (TEST_COPTS if precompiled == "test" else []) + own + copts

def _own_deps(name, srcs, precompiled):
    header = [Label("//tools/precompiled:" + precompiled)] if precompiled and srcs else []
    return _private_headers(name, srcs) + header

def plait_library(
        name,
        srcs = [],
        copts = [],
        implementation_deps = [],
        precompiled = "library",
        **kwargs):
    native.cc_library(
        name = name,
        srcs = _without_def_files(srcs),
        copts = _flags(precompiled, copts),
        implementation_deps = implementation_deps + _own_deps(name, srcs, precompiled),
        linkstatic = True,
        **(_UNDER_PLAIT | kwargs if "hdrs" in kwargs else kwargs)
    )

def plait_binary(name, srcs = [], copts = [], deps = [], precompiled = "library", **kwargs):
    native.cc_binary(
        name = name,
        srcs = _without_def_files(srcs),
        copts = _flags(precompiled, copts),
        deps = deps + _own_deps(name, srcs, precompiled),
        **kwargs
    )

def plait_test(name, srcs = [], copts = [], deps = [], env = {}, **kwargs):
    """A GoogleTest program, with gMock and a main function. It verifies every plan that it makes."""
    native.cc_test(
        name = name,
        srcs = _without_def_files(srcs),
        copts = _flags("test", copts),
        env = env | {"PLAIT_VERIFY_PLANS": "1"},
        linkstatic = True,
        deps = deps + _own_deps(name, srcs, "test") + [Label("//third_party:gtest_main")],
        **kwargs
    )

def _headers_of_impl(ctx):
    return [CcInfo(compilation_context = ctx.attr.library[CcInfo].compilation_context)]

headers_of = rule(
    doc = "The headers of `library` and its dependencies, for which none of their code is built.",
    implementation = _headers_of_impl,
    attrs = {"library": attr.label(providers = [CcInfo])},
)
