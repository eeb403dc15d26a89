"""The build back end and the Hatch hook that pyproject.toml names.

Hatchling packs the wheel, Bazel builds what is compiled, and auditwheel adds the shared libraries
that the extension needs.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

import hatchling.build
import nanobind
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[1]

build_editable = hatchling.build.build_editable
build_sdist = hatchling.build.build_sdist
get_requires_for_build_editable = hatchling.build.get_requires_for_build_editable


def bazel_environment() -> dict[str, str]:
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists():
        raise SystemExit(f"plait: {headers} lacks Python.h. On Debian, install python3-dev.")
    # pip's isolation would hide pip itself from the set-up scripts.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return environment | {
        "PLAIT_NANOBIND_DIR": nanobind.__path__[0],
        "PLAIT_PYTHON_INCLUDE_DIR": str(headers),
    }


def build_with_bazel(destinations: dict[str, Path]) -> None:
    """Copies each target's file to its destination.

    pip's checkout is temporary, so Bazel's server and output are too. Its cache of results stays.
    """
    environment = bazel_environment()
    with tempfile.TemporaryDirectory(prefix="plait-bazel-") as output_base:

        def bazel(*arguments: str) -> str:
            command = [str(ROOT / "tools/bazel"), f"--output_base={output_base}", *arguments]
            return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)

        try:
            flags = os.environ.get("PLAIT_BAZEL_FLAGS", "").split()
            bazel("build", "--experimental_convenience_symlinks=ignore", *flags, *destinations)
            built = Path(bazel("info", *flags, "bazel-bin").strip())
            for target, destination in destinations.items():
                destination.unlink(missing_ok=True)  # A running Python may have mapped it.
                shutil.copyfile(built / target.removeprefix("//").replace(":", "/"), destination)
                destination.chmod(0o755)
        finally:
            bazel("shutdown")


class BazelHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="plait-wheel-")
        command = Path(self.scratch.name) / "plait"
        name = f"_core{sysconfig.get_config_var('EXT_SUFFIX')}"
        is_editable = version == "editable"
        module = (ROOT / "python/plait" if is_editable else Path(self.scratch.name)) / name
        build_with_bazel({"//python/extension:_core.so": module, "//tools:plait": command})
        subprocess.run(["strip", command], check=True)
        if not is_editable:
            build_data["force_include"][str(module)] = f"plait/{name}"
        build_data["shared_scripts"][str(command)] = "plait"
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory(prefix="plait-wheel-") as scratch:
        plain = Path(scratch) / hatchling.build.build_wheel(scratch, config_settings)
        repaired = Path(scratch) / "repaired"
        subprocess.run(
            [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", repaired, plain],
            check=True,
        )
        (wheel,) = repaired.iterdir()
        shutil.copyfile(wheel, Path(wheel_directory) / wheel.name)
        return wheel.name
