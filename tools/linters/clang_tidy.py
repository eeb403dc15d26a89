"""Runs clang-tidy on the sources whose contents have not passed it before."""

import argparse
import functools
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bazel_build import ROOT, Build, describe_build

PROJECT_INCLUDE = re.compile(r'^\s*#\s*include\s+"plait/([^"]+)"', re.MULTILINE)


@functools.cache
def read_file(name: str, generated_files: Path) -> str:
    for path in (ROOT / name, generated_files / name):
        if path.is_file():
            return path.read_text()
    return ""  # clang-tidy reports the missing header.


def project_files(source: str, build: Build) -> set[str]:
    """The source and the project's headers that it includes, directly or not."""
    found = {source}
    pending = [source]
    while pending:
        new = set(PROJECT_INCLUDE.findall(read_file(pending.pop(), build.generated_files))) - found
        found |= new
        pending += new
    return found


def sources_covering(files: list[str], build: Build) -> list[str]:
    """The sources among `files`, and for each header that they leave out, one that includes it."""
    contents = {s: project_files(s, build) for s in sorted(build.flags) if (ROOT / s).is_file()}
    chosen = [file for file in files if file in contents]
    for file in files:
        if any(file in contents[source] for source in chosen):
            continue
        includers = [source for source in contents if file in contents[source]]
        if includers:
            chosen.append(min(includers, key=lambda source: len(contents[source])))
        else:
            print(f"{file}: not checked, since nothing in this build compiles it", flush=True)
    return chosen


@functools.cache
def tool_identity(program: str) -> str:
    description = subprocess.check_output([program, "--version"], text=True)
    version = "".join(line for line in description.splitlines() if "version" in line)
    return version + (ROOT / ".clang-tidy").read_text() + Path(__file__).read_text()


def cache_key(program: str, source: str, build: Build) -> str:
    parts = [tool_identity(program), source, *build.flags[source]]
    for name in sorted(project_files(source, build)):
        parts += [name, read_file(name, build.generated_files)]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def run_clang_tidy(program: str, source: str, build: Build, include_root: Path) -> bool:
    headers = include_root / "checkout/plait"
    result = subprocess.run(
        [
            *(program, "--quiet", f"--config-file={ROOT}/.clang-tidy"),
            *(f"--header-filter=^{re.escape(str(headers))}/", str(ROOT / source), "--"),
            *(f"-I{include_root}/checkout", f"-isystem{include_root}/generated"),
            *build.flags[source],
            "-w",  # The build reports the compiler's warnings.
        ],
        cwd=build.output_base,
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        report = result.stdout or result.stderr
        print(report.replace(f"{headers}/", "").replace(f"{ROOT}/", ""), end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True, help="the clang-tidy to run")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are remembered")
    parser.add_argument("files", nargs="+", help="sources and headers, relative to the checkout")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)

    build = describe_build()
    sources = sources_covering(arguments.files, build)
    markers = {s: arguments.cache / cache_key(arguments.program, s, build) for s in sources}
    pending = [source for source in sources if not markers[source].exists()]
    print(f"{len(pending)} to check, {len(sources) - len(pending)} passed before", flush=True)

    with tempfile.TemporaryDirectory() as directory:
        # Makes "plait/<package>/<file>" resolve without building Bazel's trees of header links.
        include_root = Path(directory)
        for name, target in (("checkout", ROOT), ("generated", build.generated_files)):
            (include_root / name).mkdir()
            (include_root / name / "plait").symlink_to(target)

        def check(source: str) -> bool:
            passed = run_clang_tidy(arguments.program, source, build, include_root)
            if passed:
                markers[source].touch()
            return passed

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return 0 if all(list(pool.map(check, pending))) else 1


if __name__ == "__main__":
    sys.exit(main())
