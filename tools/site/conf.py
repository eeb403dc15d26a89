"""Sphinx's settings for the manual. tools/docs builds it from a copy of docs/."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tools/site"))

project = "Plait"
release = re.findall(r'kVersion = "(.*)"', (ROOT / "version.h").read_text())[0]
extensions = ["myst_parser", "breathe", "autoapi.extension", "site_extension"]

myst_heading_anchors = 3
highlight_language = "none"
html_theme = "furo"
html_title = f"Plait {release}"
html_copy_source = False
html_show_copyright = False
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

breathe_default_project = "plait"
breathe_show_include = False

# AutoAPI reads the sources and the extension's stubs, so nothing is built or imported for it.
autoapi_dirs = [str(ROOT / "python/plait")]
autoapi_root = "reference/python"
autoapi_file_patterns = ["*.pyi", "*.py"]
autoapi_ignore = ["*/plait/ops.py"] + [
    f"*/_torch/{folder}/*"
    for folder in ["capture", "converters", "decompositions", "dynamo", "ir", "lowering", "tracing"]
]
autoapi_options = ["members", "undoc-members", "imported-members"]
autoapi_add_toctree_entry = False
suppress_warnings = ["autoapi.python_import_resolution"]  # for those ignored folders
smartquotes = False
default_role = "code"
