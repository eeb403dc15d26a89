"""The C++ reference: Doxygen reads the public headers, and each gets a page that Breathe fills."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# These define public types, but plait.h includes them only through others.
_INDIRECT = [
    "exec/jit_axes.h",
    "graph/autocast_policy.h",
    "graph/cast_class.h",
    "graph/core/dim.h",
    "graph/core/scalar.h",
    "graph/custom_signature.h",
]
_SECTIONS = {
    "trace/ops/": "Ops",
    "trace/": "Capturing",
    "graph/": "Graphs, arrays and files",
    "rewrite/training/": "Training",
    "rewrite/": "Transforms and passes",
    "exec/": "Compiling and running",
    "": "Checks, tests and the version",
}
_TABLE = re.compile(r'(?m)^#include "plait/(.*\.def)"')
_MEMBERS = (
    "briefdescription detaileddescription typedef enum innerclass var func "
    "public-type public-attrib public-static-func public-func"
)
_DOXYFILE = """
INPUT = headers
GENERATE_HTML = NO
GENERATE_LATEX = NO
GENERATE_XML = YES
XML_PROGRAMLISTING = NO
EXTRACT_ALL = YES
HIDE_FRIEND_COMPOUNDS = YES
SORT_MEMBER_DOCS = NO
AUTOLINK_SUPPORT = NO
QUIET = YES
WARN_AS_ERROR = YES
"""


def public_headers() -> list[str]:
    included = re.findall(r'#include "plait/(.*)"', (ROOT / "plait.h").read_text())
    ops = re.findall(r'#include "plait/(.*)"', (ROOT / "trace/ops.h").read_text())
    return sorted(
        {*included, *ops, *_INDIRECT, "golden.h", "trace/ops/int_list.h"} - {"trace/ops.h"}
    )


def page_of(header: str) -> str:
    return f"reference/cpp/{header.removesuffix('.h')}.md"


def _function_rows(table: str) -> str:
    """The rows of an op table that declare functions, each with the comment on its op."""
    rows, comment = [], ""
    text = _TABLE.sub(lambda inner: (ROOT / inner[1]).read_text(), (ROOT / table).read_text())
    for above, row in re.findall(r"^((?://.*\n)*)(PLAIT_.*\n(?: .*\n)*)", text, re.MULTILINE):
        if row.startswith("PLAIT_FUNCTION"):
            rows.append((above or comment) + row)
        elif row.startswith(("PLAIT_UNARY", "PLAIT_BINARY")):
            rows.append(above + row)
        comment = above
    return "".join(rows)


def _expanded(source: str) -> str:
    """With the declarations that macros make, and without what users neither name nor pass."""
    source = re.sub(r"(?ms)^namespace (plait::)?internal \{$.*?^\}  // namespace.*?$", "", source)
    source = _TABLE.sub(lambda m: _function_rows(m[1]), source)
    source = re.sub(r"(?ms)^ private:$.*?(?=^\};)", "", source)
    source = re.sub(r"(?m)^(namespace plait \{|\}  // namespace plait)$", "", source)
    source = re.sub(r",?\s*std::source_location location = [\w:]+\(\)", "", source)
    source = re.sub(r"(?m)^#(include|pragma).*| *// (NOLINT|IWYU|namespace).*", "", source)
    source = re.sub(r"(?m)(^//.*\n)+(?=#define)", "", source)
    command = ["c++", "-std=c++20", "-x", "c++", "-E", "-P", "-C", "-nostdinc", "-"]
    source = subprocess.run(
        command, input=source, text=True, capture_output=True, check=True
    ).stdout
    return re.sub(r"(?m)^\} catch \(\.\.\.\) \{$", "", source.replace(") try {", ") {"))


def _escaped(comment: str) -> str:
    """What Doxygen would take for markup, outside code."""
    if comment.startswith("   "):
        return "  " + comment  # Markdown's block of code
    comment = re.sub(r'`[^`]*`|("[^"`]*")', lambda m: f"`{m[1]}`" if m[1] else m[0], comment)
    return re.sub(r"(`[^`]*`)|([<>%#@\\&])", lambda m: m[1] or "\\" + m[2], comment)


def _with_doxygen_comments(source: str) -> str:
    def convert(match: re.Match[str]) -> str:
        return match[1] + ("///<" if match[1].strip() else "///") + _escaped(match[2])

    return re.sub(r"(?m)^(.*?)//(.*)$", convert, source)


def _macros(source: str) -> str:
    """A section for each macro that has a comment and that users call."""
    found = re.findall(r"(?m)((?:^//.*\n)+)#define (PLAIT_TREE|PLAIT_EXPORT_PASSES)\(", source)
    return "".join(f"\n## `{name}(...)`\n\n{_as_markdown(comment)}" for comment, name in found)


def _as_markdown(comment: str) -> str:
    text = re.sub(r"(?m)^// ?", "", comment)
    parts = re.split(r"(?m)((?:^  .*\n)+)", text)
    parts[::2] = [re.sub(r"(`[^`]*`)|<", lambda m: m[1] or "\\<", prose) for prose in parts[::2]]
    parts[1::2] = [f"```cpp\n{code}```\n" for code in parts[1::2]]
    return "".join(parts)


def pages(work: Path) -> dict[str, str]:
    """Runs Doxygen, which writes `work`/xml. Gives the text of each page by its path."""
    result: dict[str, str] = {}
    rows: dict[str, list[str]] = {title: [] for title in _SECTIONS.values()}
    (work / "headers").mkdir()
    for header in public_headers():
        source = (ROOT / header).read_text()
        summary, _, rest = source.partition("#pragma once\n")
        copy = work / "headers" / header.replace("/", "-")  # Breathe finds files by name alone.
        copy.write_text(_with_doxygen_comments(_expanded(rest)))
        result[page_of(header)] = (
            f"# {header}\n\n{_as_markdown(summary)}\n"
            f"```{{doxygenfile}} {copy.name}\n:sections: {_MEMBERS}\n```\n{_macros(source)}"
        )
        section = next(title for start, title in _SECTIONS.items() if header.startswith(start))
        rows[section].append(page_of(header).removeprefix("reference/"))
    subprocess.run(["doxygen", "-"], input=_DOXYFILE, text=True, cwd=work, check=True)
    result["reference/cpp.md"] = (
        "# C++ API\n\nInclude `plait/plait.h`, and for the matchers `plait/golden.h`. All names "
        "are in the namespace `plait`. These pages leave out the last parameter by which many "
        "functions learn the line of their caller.\n"
    ) + "".join(
        f"\n## {title}\n\n```{{toctree}}\n:titlesonly:\n" + "\n".join(paths) + "\n```\n"
        for title, paths in rows.items()
    )
    return result
