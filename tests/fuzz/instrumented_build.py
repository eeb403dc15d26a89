"""Compiles the readers with Clang's instrumentation, and links them to Bazel's other libraries."""

import functools
import hashlib
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GENERATED = ROOT / "bazel-bin"

# What looks at a file's content: the parsers, and the verifier with its type rules.
READERS = [
    "exec/pipeline/*.cc",
    "graph/*.cc",
    "graph/core/*.cc",
    "graph/io/*.cc",
    "graph/type_rules/*.cc",
    "interop/onnx/**/*.cc",
    "tests/fuzz/*.cc",
]
NOT_READERS = {"graph/io/json.cc", "graph/io/print_json.cc", "tests/fuzz/mutations.cc"}

SANITIZERS = ["-fsanitize=address,undefined,fuzzer-no-link", "-fno-sanitize-recover=all"]
FLAGS = ["-std=c++20", "-O0", "-gline-tables-only", "-w", "-D_GLIBCXX_ASSERTIONS", *SANITIZERS]
KEPT_SECONDS = 14 * 24 * 3600
COMMON_HEADER = ROOT / "tools/precompiled/library.h"
PROJECT_INCLUDE = re.compile(rb'^\s*#\s*include\s+"plait/([^"]+)"', re.MULTILINE)


@functools.cache
def read(name: str) -> bytes:
    return (ROOT / name if (ROOT / name).is_file() else GENERATED / name).read_bytes()


def content_key(source: str, toolchain: bytes) -> str:
    """The same in every checkout, as long as the source and its headers are."""
    names = [source]
    for name in names:
        included = {match.decode() for match in PROJECT_INCLUDE.findall(read(name))}
        names += sorted(included - set(names))
    return hashlib.sha256(b"\0".join([toolchain, *map(read, names)])).hexdigest()[:32]


def keep_only_recent(folder: Path, used: list[Path]) -> None:
    for path in used:
        path.touch()
    for path in folder.iterdir():
        if path.stat().st_mtime < time.time() - KEPT_SECONDS:
            path.unlink(missing_ok=True)


def build_fuzzer(compiler: str, cache: Path, scratch: Path, jobs: int) -> Path:
    """Keeps the objects in `cache`, and returns the program, which is in `scratch`."""
    modules = ["protobuf", "absl_statusor", "nlohmann_json"]
    toolchain = subprocess.check_output([compiler, "--version"]) + " ".join(FLAGS).encode()
    toolchain += subprocess.check_output(["pkg-config", "--modversion", *modules])
    outside = subprocess.check_output(["pkg-config", "--cflags-only-I", *modules], text=True)
    command = [compiler, *FLAGS, *outside.split()]
    for name, target in (("checkout", ROOT), ("generated", GENERATED)):
        (scratch / name).mkdir()
        (scratch / name / "plait").symlink_to(target)
        command.append(f"-I{scratch / name}")

    (cache / "objects").mkdir(parents=True, exist_ok=True)
    sources = {str(path.relative_to(ROOT)) for pattern in READERS for path in ROOT.glob(pattern)}
    objects = {
        source: cache / "objects" / f"{content_key(source, toolchain)}.o"
        for source in sorted(sources - NOT_READERS)
    }
    missing = [source for source, path in objects.items() if not path.exists()]
    print(f"{len(missing)} to compile, {len(objects) - len(missing)} cached", flush=True)
    precompiled = scratch / "library.pch"
    if missing:
        header = ["-x", "c++-header", "-fpch-instantiate-templates", str(COMMON_HEADER)]
        subprocess.run([*command, *header, "-o", precompiled], check=True)

    def compile_source(source: str) -> None:
        partial = objects[source].with_suffix(f".{os.getpid()}.tmp")
        arguments = ["-include-pch", str(precompiled), "-c", source, "-o", str(partial)]
        subprocess.run([*command, *arguments], cwd=ROOT, check=True)
        partial.rename(objects[source])

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(compile_source, missing))

    keep_only_recent(cache / "objects", list(objects.values()))

    # The objects come first, so the linker takes from the archives only what they lack.
    archives = (GENERATED / "tests/fuzz/archives.txt").read_text().splitlines()
    program = scratch / "fuzzer"
    link = [compiler, "-fsanitize=address,undefined,fuzzer", *map(str, objects.values())]
    subprocess.run(
        [*link, "-Wl,--start-group", *archives, "-Wl,--end-group", "-o", program], check=True
    )
    return program
