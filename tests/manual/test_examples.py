"""Follows each page of the manual in an empty folder, with Plait installed in ~/.local."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from manual_pages import PAGES, ROOT, blocks_of, joined_programs, program_of

RUNNABLE = ("cpp", "python", "sh")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    prefix = home / ".local"
    if installed := os.environ.get("PLAIT_INSTALLED"):
        prefix.symlink_to(Path(installed).resolve())
    else:
        subprocess.run([ROOT / "tools/install", prefix], check=True)
    return os.environ | {
        "HOME": str(home),
        "PATH": f"{prefix}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig:{os.environ.get('PKG_CONFIG_PATH', '')}",
        "PYTHONPATH": str(ROOT / "python"),
        "PYTEST_PLUGINS": "plait.pytest_plugin",  # pip would have registered it.
    }


def shell(code, environment, folder="."):
    command = ["bash", "-euo", "pipefail", "-c", code]
    subprocess.run(command, env=environment, cwd=folder, check=True, timeout=900)


@pytest.fixture(scope="module")
def programs(environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    (folder / "all.cc").write_text(joined_programs())
    shell("c++ -std=c++20 all.cc $(pkg-config --cflags --libs plait) -o all", environment, folder)
    return folder / "all"


def shows(printed, expected):
    """Whether those lines were printed in a row. "..." stands for any text."""
    parts = (re.escape(part.strip()) for part in re.sub(" +", " ", expected).split("..."))
    return re.search(".*?".join(parts), re.sub(" +", " ", printed), re.DOTALL) is not None


@pytest.mark.parametrize(
    "page", [p for p in PAGES if any(b.language in RUNNABLE and not b.flag for b in blocks_of(p))]
)
def test_the_examples_run_and_print_what_is_shown(
    page, environment, request, tmp_path, monkeypatch, capfd
):
    import plait._torch.backend  # noqa: F401 (pip would have registered it.)

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names, printed = {"__name__": "__main__"}, ""
    for block in blocks_of(page):
        if block.flag == "output":
            printed += "".join(capfd.readouterr())
            assert shows(printed, block.code), f"{page}:{block.line}: it printed\n{printed}"
        elif block.flag:
            assert block.flag == "skip"
        elif block.file:
            Path(block.file).write_text(block.code)
            importlib.invalidate_caches()
        elif block.language == "python":
            exec(compile("\n" * (block.line - 1) + block.code, ROOT / page, "exec"), names)
        elif block.language == "sh":
            shell(block.code, environment)
        elif block in program_of(page)[:1]:
            shell(f"{request.getfixturevalue('programs')} {page}", environment)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_that_are_not_run_name_what_exists(page):
    for block in blocks_of(page):
        assert block.language, f"{page}:{block.line}: the block has no language"
        if (block.language, block.flag) == ("sh", "skip"):
            paths = re.findall(
                r"(?:^|\s|//|\()((?:tools|tests|examples|python)/[\w./]+)", block.code
            )
            assert [path for path in paths if not (ROOT / path.rstrip(".")).exists()] == []


def test_a_wrong_output_is_noticed():
    assert shows("a\nloss   0.51\nb\nc\n", "loss 0.5...\nc\n")
    assert not shows("loss 0.61\nc\n", "loss 0.5...\nc\n")
    assert not shows("a\nb\nc\n", "a\nc\n")
