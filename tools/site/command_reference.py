"""The reference of the `plait` command, which is its own help."""

import re
import subprocess
from pathlib import Path


def page(program: Path) -> str:
    def section(heading: str, *words: str) -> str:
        done = subprocess.run([program, *words], capture_output=True, text=True, check=True)
        return f"{heading}\n\n```text\n{done.stdout}```\n\n"

    overview = section("# Command line", "--help")
    commands = re.findall(r"^  (\w+)  +[A-Z]", overview, re.MULTILINE)
    return (
        overview
        + "".join(section(f"## plait {command}", command, "--help") for command in commands)
        + section("## The planner's passes", "plan", "--list-passes")
    )
