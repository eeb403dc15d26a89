"""Asks Bazel how each C++ source is compiled."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Build:
    # For each source, the flags that affect parsing, less the search path for Plait's own headers.
    # Their paths are relative to `output_base`, so they are the same in every checkout.
    flags: dict[str, list[str]]
    output_base: Path
    generated_files: Path


def bazel(command: str, *arguments: str) -> str:
    """Returns what Bazel prints. A broken package elsewhere does not stop the others."""
    result = subprocess.run(
        [ROOT / "tools/bazel", command, "--keep_going", *arguments],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    if result.returncode != 0 and not result.stdout:
        raise SystemExit(f"{result.stderr}bazel {command} failed")
    return result.stdout


def parsing_flags(command: list[str]) -> list[str]:
    flags = []
    for previous, word in zip(["", *command], command, strict=False):
        if previous == "-isystem" and word.startswith("external/"):
            flags += ["-isystem", word]
        elif word.startswith(("-D", "-U", "-std=", "-m")) and "redacted" not in word:
            flags.append(word)
    return flags


def describe_build() -> Build:
    """Also generates the headers that the sources include; compiles nothing else."""
    graph = json.loads(bazel("aquery", "--output=jsonproto", 'mnemonic("CppCompile", //...)'))
    commands = [action["arguments"] for action in graph.get("actions", [])]
    flags = {command[command.index("-c") + 1]: parsing_flags(command) for command in commands}

    bazel("build", *bazel("query", 'kind("genrule", //...)').split())
    output_base, generated_files = (
        Path(bazel("info", key).strip()) for key in ("output_base", "bazel-bin")
    )
    return Build(flags, output_base, generated_files)
