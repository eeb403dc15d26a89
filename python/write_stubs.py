"""Writes the type stubs of plait._core from the built extension. Then run tools/lint --fix."""

from pathlib import Path

from nanobind.stubgen import StubGen

from plait import _core

FOLDER = Path(__file__).resolve().parent / "plait/_core"
HEADER = "# Written by python/write_stubs.py.\n\n"


def stubs() -> dict[Path, str]:
    texts = {}
    for name, module in {"__init__.pyi": _core, "ops.pyi": _core.ops}.items():
        generator = StubGen(module, quiet=True)
        generator.put(module)
        texts[FOLDER / name] = HEADER + (
            generator.get()
            .replace(
                "import plait._core\n", "from plait._core import Array, Complex, Dim, Tensor\n"
            )
            .replace("plait._core.", "")
            .replace("os.PathLike", "os.PathLike[str]")
            .replace(": Callable,", ": Callable[..., Any],")
            .replace("*args)", "*args: object)")
        )
    return texts


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text)
