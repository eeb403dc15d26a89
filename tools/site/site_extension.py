"""Makes a site of pages that are plain Markdown, and adds the generated ones."""

import os
import re
from pathlib import Path
from typing import Any

import command_reference
import cpp_reference
import python_reference
from docutils import nodes
from sphinx import addnodes
from sphinx.util import logging

ROOT = cpp_reference.ROOT
_LINK = re.compile(r"(?<=\]\()(?!\w+:)([^)#\s]+)(?=[)#])")
# In the repository, the contents lead to the sources of the references.
_STAND_INS = {
    "CHANGELOG.md": "changelog.md",
    "plait.h": "reference/cpp.md",
    "python/plait/__init__.py": "reference/python.md",
    "tools/cli/commands": "reference/command.md",
}


def _with_site_links(text: str, source: Path, page: str) -> str:
    """A link to a public header leads to its reference, and one to another file downloads it."""
    pages = _STAND_INS | {h: cpp_reference.page_of(h) for h in cpp_reference.public_headers()}

    def convert(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        if not target.exists():
            logging.getLogger(__name__).warning(f"{link[0]} does not exist", location=page)
        name = os.path.relpath(target, ROOT)
        in_site = pages.get(name) or (name[5:] if name.startswith("docs/") else f"files/{name}")
        return os.path.relpath(in_site, Path(page).parent)

    return _LINK.sub(convert, text)


def _navigation(contents: str) -> str:
    """A hidden table of contents for each section of index.md, of the pages that it links to."""
    trees = []
    for section in contents.split("\n## ")[1:]:
        caption, _, text = section.partition("\n")
        entries = "\n".join(re.findall(r"(?m)^(?:- |\| )\[.*?\]\((.*?)\)", text))
        trees.append(f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{entries}\n```\n")
    return "".join(trees)


def _prepare_pages(app: Any, config: Any) -> None:
    folder = Path(app.srcdir)
    sources = {str(path.relative_to(ROOT / "docs")): path for path in ROOT.glob("docs/**/*.md")}
    sources["changelog.md"] = ROOT / "CHANGELOG.md"
    pages = {page: _with_site_links(path.read_text(), path, page) for page, path in sources.items()}
    pages["index.md"] += _navigation(pages["index.md"])
    pages["reference/command.md"] = command_reference.page(ROOT / "bazel-bin/tools/plait")
    pages |= python_reference.pages(ROOT / "python/plait")
    pages |= cpp_reference.pages(folder.parent)
    config.breathe_projects = {"plait": str(folder.parent / "xml")}
    for page, text in pages.items():
        (folder / page).parent.mkdir(parents=True, exist_ok=True)
        (folder / page).write_text(text)
        for name in re.findall(r"\]\((?:\.\./)*files/([^)#]+)", text):
            (folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            if (ROOT / name).is_file():
                (folder / "files" / name).write_bytes((ROOT / name).read_bytes())


def _link_mentioned_pages(app: Any, tree: Any) -> None:
    """Where a comment or a docstring says "docs/types.md", the reference links to that page."""
    if not app.env.docname.startswith("reference/"):
        return
    for text in list(tree.findall(nodes.Text)):
        parts = re.split(r"docs/([\w/]+)\.md", text.astext())
        if len(parts) > 1 and isinstance(text.parent, nodes.paragraph):
            pieces = [_link_to(part) if i % 2 else nodes.Text(part) for i, part in enumerate(parts)]
            text.parent.replace(text, pieces)


def _link_to(page: str) -> Any:
    options = {"refdomain": "std", "reftype": "doc", "refexplicit": False, "refwarn": True}
    return addnodes.pending_xref("", nodes.inline("", page), reftarget=f"/{page}", **options)


def _skip_member(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    return skip and not name.endswith(".__call__")


def setup(app: Any) -> dict[str, bool]:
    app.connect("config-inited", _prepare_pages)
    app.connect("doctree-read", _link_mentioned_pages)
    app.connect("autoapi-skip-member", _skip_member)
    return {"parallel_read_safe": True}
