"""Drawings in notebooks."""

import html
from collections.abc import Callable

_MAX_NODES = 20_000  # A notebook's file would grow by 0.4 KB for each.


def notebook_frame(page: Callable[[], str], num_nodes: int) -> str | None:
    """The sandbox keeps the page's script and styles apart from the notebook's."""
    if num_nodes > _MAX_NODES:
        return None
    style = "width: 100%; height: 560px; border: 1px solid #d9dde3"
    return (
        f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page())}"></iframe>'
    )
