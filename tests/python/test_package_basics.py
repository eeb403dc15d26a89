import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import write_stubs

ROOT = Path(__file__).resolve().parents[2]


def run_python(code, folder):
    environment = os.environ | {"PYTHONPATH": f"{ROOT / 'python'}:{Path(__file__).parent}"}
    subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, check=True, timeout=300
    )


def test_the_stubs_are_those_of_the_extension():
    def declarations(text):
        statements = ast.parse(text).body
        return [
            ast.unparse(s) for s in statements if not isinstance(s, ast.Import | ast.ImportFrom)
        ]

    for path, text in write_stubs.stubs().items():
        assert declarations(path.read_text()) == declarations(text), "Run python/write_stubs.py."


def test_arrays_need_no_pytorch_and_a_program_may_live_until_exit(tmp_path, device):
    code = f"""
import sys, numpy, small_graphs
program = small_graphs.doubling([2]).compile({device!r})
assert program(numpy.ones(2, "float32")).tolist() == [2, 2]
assert "torch" not in sys.modules
"""
    run_python(code, tmp_path)


def test_the_manuals_code_runs(tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert blocks
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks), {})
