"""pip installs the package from a git URL, and from the wheel that it built on the way.

The repository is a copy of the working tree, so Bazel finds everything compiled in its cache.
"""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CONSUMER = Path(__file__).parent / "consumer"


def run(*command, cwd):
    hidden = ("PYTHONPATH", "LD_LIBRARY_PATH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True)


def commit_working_tree(folder):
    """Returns the URL of the commit."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in [*listing.split("\0"), "user.bazelrc"]:
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    settings = ["-c", "user.name=Test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=no"]
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", "--force", ".", cwd=folder)
    run("git", *settings, "commit", "--quiet", "--no-verify", "--message=Copy", cwd=folder)
    return f"git+{folder.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=folder).strip()}"


def new_environment(folder, requirement, cache):
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    pip = [folder / "bin/pip", "--disable-pip-version-check", "--cache-dir", cache]
    run(*pip, "install", "--no-compile", requirement, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def pip_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("pip_cache")


@pytest.fixture(scope="module")
def from_git(tmp_path_factory, pip_cache):
    repository = tmp_path_factory.mktemp("repository")
    url = commit_working_tree(repository)
    environment = new_environment(tmp_path_factory.mktemp("from_git"), url, pip_cache)
    shutil.rmtree(repository)
    return environment


@pytest.fixture(scope="module")
def wheel(from_git, pip_cache):
    (path,) = pip_cache.rglob("plait-*.whl")
    return path


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory, wheel, pip_cache):
    return new_environment(tmp_path_factory.mktemp("from_wheel"), wheel, pip_cache)


@pytest.mark.parametrize("source", ["from_git", "from_wheel"])
def test_the_package_and_the_command_give_per_sample_gradients(request, source, tmp_path):
    programs = request.getfixturevalue(source) / "bin"
    shutil.copytree(CONSUMER, tmp_path, dirs_exist_ok=True)
    printed = run(programs / "python", "per_sample.py", cwd=tmp_path)
    assert printed.split() == ["4", "0", "0", "0", "20", "10", "-4", "-2", "-12", "36", "6", "-18"]
    assert "f32[3,2,2]" in run(programs / "plait", "dump", "gradients.pb", cwd=tmp_path)


def test_the_command_runs_a_pass_in_its_own_python(from_wheel, tmp_path):
    (tmp_path / "g.txt").write_text("graph { input %x: f32[] %1 = exp(%x) output y = %1 }")
    (tmp_path / "mine.py").write_text(
        "from plait import ops, pattern_pass\nswap = pattern_pass(lambda x: ops.exp(x), ops.sin)"
    )
    words = ["rewrite", "g.txt", "--plugin", "mine.py", "--passes", "sin | grad"]
    assert "cos(%x)" in run(from_wheel / "bin/plait", *words, cwd=tmp_path)


def test_the_wheel_needs_neither_cuda_nor_the_builds_libraries(from_wheel, tmp_path):
    code = "import pathlib, plait; print(pathlib.Path('/proc/self/maps').read_text())"
    words = run(from_wheel / "bin/python", "-c", code, cwd=tmp_path).split()
    loaded = {Path(word) for word in words if word.startswith("/")}
    assert any(path.name.startswith("_core.") for path in loaded)
    assert not [path for path in loaded if path.name.startswith(("libcu", "libnv", "libnccl"))]
    for path in loaded:
        if path.name.startswith(("libabsl", "libprotobuf")):
            assert path.is_relative_to(from_wheel.resolve())


def test_the_wheel_is_typed_and_portable(wheel):
    assert "manylinux" in wheel.name
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {"plait/py.typed", "plait/_core/__init__.pyi", "plait/_torch/backend.py"} <= names


def test_the_wheel_has_the_librarys_version(wheel):
    version = wheel.name.split("-")[1]
    assert f'kVersion = "{version}"' in (ROOT / "version.h").read_text()


def test_pytorch_finds_the_installed_back_end(from_wheel, tmp_path):
    (packages,) = from_wheel.glob("lib/python*/site-packages")
    code = f"""
import sys
sys.path.append({str(packages)!r})
import torch
x = torch.ones(2, requires_grad=True)
torch.compile(lambda x: (x * x).sum(), backend="plait")(x).backward()
print(x.grad.tolist(), sys.modules["plait"].__file__)
"""
    printed = run(sys.executable, "-c", code, cwd=tmp_path)
    assert printed.strip() == f"[2.0, 2.0] {packages}/plait/__init__.py"
