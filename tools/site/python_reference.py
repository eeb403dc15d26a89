"""The pages of the Python reference that AutoAPI does not write."""

import ast
from pathlib import Path

_CONTENTS = """# Python API

```{toctree}
:titlesonly:
python/plait/index
python/ops
```
"""
_OPS = """# plait.ops

```{py:module} plait.ops
```

These are the [ops](../../ops.md) for `plait.capture` and for passes. Each means what its
[namesake in C++](../cpp.md#ops) does.
"""


def pages(package: Path) -> dict[str, str]:
    """AutoAPI cannot follow the star import by which plait.ops gets the extension's functions."""
    forms: dict[str, list[ast.FunctionDef]] = {}
    for file in ["_core/ops.pyi", "ops.py"]:
        body = ast.parse((package / file).read_text()).body
        functions = [node for node in body if isinstance(node, ast.FunctionDef)]
        forms |= {f.name: [g for g in functions if g.name == f.name] for f in functions}
    text = _OPS + "\n```{eval-rst}\n"
    for name, overloads in sorted(forms.items()):
        signatures = [
            f"{name}({ast.unparse(f.args)}) -> {ast.unparse(f.returns or ast.Constant(None))}"
            for f in overloads
        ]
        text += ".. py:function:: " + "\n   ".join(signatures)
        text += f"\n\n   {' '.join((ast.get_docstring(overloads[0]) or '').split())}\n\n"
    return {"reference/python.md": _CONTENTS, "reference/python/ops.md": text + "```\n"}
