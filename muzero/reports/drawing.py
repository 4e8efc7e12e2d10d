"""A search tree as SVG, and an episode as GIF."""

import io
import re
from collections.abc import Sequence
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from muzero.planners.base import Branch

_HEIGHT, _LETTER, _GAP, _RUN, _TOP = 20, 7.3, 5, 50, 56
_MARGIN = 12
_STYLE = """text { font: 12px monospace }
.caption { font: 13px sans-serif }
.move { font-weight: bold }
rect { fill: white; stroke: #555 }
rect.page { stroke: none }
rect.chosen, path.chosen { fill: #fdf1dc; stroke: #d55e00; stroke-width: 2 }
rect.pruned, path.pruned { stroke: #aaa; stroke-dasharray: 4 3 }
rect.outcome, path.outcome { fill: #e3f0fa; stroke: #2c6fbb }
text.pruned { fill: #888 }
path.plain { stroke: #555 }
path[d][class] { fill: none }"""


def _text(x: float, y: float, kind: str, words: str) -> str:
    printable = re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", words)
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{kind}">{escape(printable)}</text>'


def _details(branch: Branch) -> str:
    return "pruned" if branch.pruned else ", ".join(branch.lines)


def _kind(branch: Branch) -> str:
    if branch.is_outcome:
        return "outcome"
    return "pruned" if branch.pruned else "chosen" if branch.chosen else "plain"


def tree_svg(root: Branch, title: str, legend: str) -> str:
    """From left to right, a leaf a row, and each parent level with its first child."""
    levels = [[root]]
    while deeper := [child for branch in levels[-1] for child in branch.children]:
        levels.append(deeper)
    moves = [_LETTER * (max(len(b.move or "root") for b in level) + 3) for level in levels]
    widths = [
        move + _LETTER * (max(len(_details(b)) for b in level) + 1)
        for move, level in zip(moves, levels, strict=True)
    ]
    edges: list[str] = []
    boxes: list[str] = []

    def place(branch: Branch, depth: int, x: float, y: float) -> float:
        """Returns the y below the subtree."""
        kind, right, middle = _kind(branch), x + widths[depth], y + _HEIGHT / 2
        box = f'x="{x:.1f}" y="{y}" width="{widths[depth]:.1f}" height="{_HEIGHT}"'
        box += f' rx="{_HEIGHT / 2 if branch.is_outcome else 4}"'
        boxes.append(f'<rect {box} class="{kind}"/>')
        boxes.append(_text(x + _LETTER, middle + 4, f"{kind} move", branch.move or "root"))
        boxes.append(_text(x + moves[depth], middle + 4, kind, _details(branch)))
        below = y
        for child in branch.children:
            path = f"M{right:.1f} {middle} h{_RUN / 2} V{below + _HEIGHT / 2} h{_RUN / 2}"
            # Siblings share a trunk, where the chosen move's edge must lie on top.
            edges.insert(len(edges) * child.chosen, f'<path d="{path}" class="{_kind(child)}"/>')
            below = place(child, depth + 1, right + _RUN, below)
        return max(below, y + _HEIGHT + _GAP)

    tall = place(root, 0, _MARGIN, _TOP) + _MARGIN
    wide = max(sum(widths) + _RUN * (len(widths) - 1), 7.5 * max(len(title), len(legend)))
    size = f'width="{wide + 2 * _MARGIN:.0f}" height="{tall:.0f}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
        f"<style>{_STYLE}</style>",
        f'<rect class="page" {size}/>',
        _text(_MARGIN, 20, "caption", title),
        _text(_MARGIN, 40, "caption", legend),
    ]
    return "\n".join([*parts, *edges, *boxes, "</svg>\n"])


def gif(frames: Sequence[np.ndarray], milliseconds: int) -> bytes:
    """The last frame is held, so that the end can be seen before the loop starts again."""
    first, *rest = (Image.fromarray(frame) for frame in frames)
    durations = [milliseconds] * len(rest) + [1500]
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return buffer.getvalue()
