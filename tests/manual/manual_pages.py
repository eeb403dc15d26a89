"""The blocks of code in the manual. docs/internals/testing.md says how they are run."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]


class Block(NamedTuple):
    language: str
    flag: str  # "", "output" or "skip"
    line: int
    code: str

    @property
    def file(self) -> str | None:
        """The name that its first line gives it."""
        name = re.match(r"(?://|#) (\w+\.\w+)\n", self.code)
        return name[1] if name else None


def blocks_of(page: str) -> list[Block]:
    text = (ROOT / page).read_text()
    return [
        Block(match[1], match[2], text.count("\n", 0, match.start(3)) + 1, match[3])
        for match in re.finditer(r"(?ms)^```(\w*) ?(\w*)\n(.*?)^```$", text)
    ]


def program_of(page: str) -> list[Block]:
    """A C++ program, and then the blocks that continue its `main`."""
    return [b for b in blocks_of(page) if b.language == "cpp" and not b.flag and not b.file]


def joined_programs() -> str:
    """All pages' programs as one source, which compiles in a fraction of their time apart.

    It runs that of the page that its argument names.
    """
    includes, bodies, calls = {"#include <string>\n"}, "", ""
    for number, page in enumerate(filter(program_of, PAGES)):
        first, *rest = program_of(page)
        includes.update(re.findall(r"(?m)^#include .*\n", first.code))
        start = re.sub(r"(?m)^#include .*", "", first.code).removesuffix("}\n")
        bodies += f'namespace page{number} {{\n#line {first.line} "{page}"\n{start}'
        bodies += "".join(f'#line {block.line} "{page}"\n{block.code}' for block in rest)
        bodies += "return 0;\n}\n}\n"
        calls += f'if (argv[1] == std::string("{page}")) return page{number}::main();\n'
    return (
        f"{''.join(sorted(includes))}{bodies}int main(int, char** argv) {{\n{calls}return 2;\n}}\n"
    )
