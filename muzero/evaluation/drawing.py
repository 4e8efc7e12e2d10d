"""A search tree as SVG, and an episode as GIF."""

import io
import re
from collections.abc import Sequence
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from muzero.planners.base import Branch

_LINE, _LETTER, _GAP, _TOP = 15, 7.3, 12, 58
_STYLE = """text { font: 12px monospace; text-anchor: middle }
.caption { font: 13px sans-serif; text-anchor: start }
.move { font-weight: bold }
rect, line { fill: white; stroke: #555 }
rect.page { stroke: none }
rect.chosen, line.chosen { fill: #fdf1dc; stroke: #d55e00; stroke-width: 2 }
rect.pruned, line.pruned { stroke: #aaa; stroke-dasharray: 4 3 }
text.pruned { fill: #888 }"""


def _text(x: float, y: float, kind: str, words: str) -> str:
    printable = re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", words)
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{kind}">{escape(printable)}</text>'


def tree_svg(root: Branch, title: str, legend: str) -> str:
    """Leaves side by side, and each parent centred over its children."""
    levels = [[root]]
    while deeper := [child for branch in levels[-1] for child in branch.children]:
        levels.append(deeper)

    def lines_of(branch: Branch) -> list[str]:
        return [branch.move or "root", *(["pruned"] if branch.pruned else branch.lines)]

    texts = [lines_of(branch) for level in levels for branch in level]
    width = _LETTER * max(len(line) for lines in texts for line in lines) + 10
    height = _LINE * max(map(len, texts)) + 8
    rise = height + 44
    edges: list[str] = []
    boxes: list[str] = []
    leaves = 0

    def kind_of(branch: Branch) -> str:
        return "pruned" if branch.pruned else "chosen" if branch.chosen else "plain"

    def place(branch: Branch, y: float) -> float:
        nonlocal leaves
        below = [place(child, y + rise) for child in branch.children]
        x = (below[0] + below[-1]) / 2 if below else _GAP + (width + _GAP) * leaves + width / 2
        leaves += not below
        for child, end in zip(branch.children, below, strict=True):
            ends = f'x1="{x:.1f}" y1="{y + height}" x2="{end:.1f}" y2="{y + rise}"'
            edges.append(f'<line {ends} class="{kind_of(child)}"/>')
        box = f'x="{x - width / 2:.1f}" y="{y}" width="{width:.1f}" height="{height}" rx="5"'
        boxes.append(f'<rect {box} class="{kind_of(branch)}"/>')
        for row, line in enumerate(lines_of(branch)):
            boxes.append(
                _text(x, y + _LINE * (row + 1), kind_of(branch) + " move" * (not row), line)
            )
        return x

    place(root, _TOP)
    wide = max(_GAP + (width + _GAP) * leaves, 2 * _GAP + 7.5 * max(len(title), len(legend)))
    size = f'width="{wide:.0f}" height="{_TOP + rise * len(levels) - 30}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
        f"<style>{_STYLE}</style>",
        f'<rect class="page" {size}/>',
        _text(_GAP, 20, "caption", title),
        _text(_GAP, 40, "caption", legend),
    ]
    return "\n".join([*parts, *edges, *boxes, "</svg>\n"])


def gif(frames: Sequence[np.ndarray], milliseconds: int) -> bytes:
    """The last frame is held, so that the end can be seen before the loop starts again."""
    first, *rest = (Image.fromarray(frame) for frame in frames)
    durations = [milliseconds] * len(rest) + [1500]
    buffer = io.BytesIO()
    first.save(buffer, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    return buffer.getvalue()
