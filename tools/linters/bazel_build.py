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
    """Leaves out `-include` with the rest: a precompiled header would hide a missing include."""
    flags = []
    for previous, word in zip(["", *command], command, strict=False):
        if previous == "-isystem" and word.startswith("external/"):
            flags += ["-isystem", word]
        elif word.startswith(("-D", "-U", "-std=", "-m")) and "redacted" not in word:
            flags.append(word)
    return flags


def describe_build() -> Build:
    """Also generates the headers that the sources include; compiles nothing else."""
    query = 'mnemonic("CppCompile|Genrule", //...)'
    graph = json.loads(bazel("aquery", "--output=jsonproto", "--noinclude_artifacts", query))
    actions = graph.get("actions", [])
    commands = [action["arguments"] for action in actions if action["mnemonic"] == "CppCompile"]
    flags = {command[command.index("-c") + 1]: parsing_flags(command) for command in commands}

    labels = {target["id"]: target["label"] for target in graph.get("targets", [])}
    bazel("build", *(labels[a["targetId"]] for a in actions if a["mnemonic"] == "Genrule"))
    lines = bazel("info", "output_base", "bazel-bin").splitlines()
    paths = dict(line.split(": ", 1) for line in lines)
    return Build(flags, Path(paths["output_base"]), Path(paths["bazel-bin"]))
