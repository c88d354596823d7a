"""A bar chart of ratios, as SVG."""

import math
from pathlib import Path
from xml.etree import ElementTree

WIDTH, MARGIN, BARS_LEFT, BARS_WIDTH = 780, 16, 290, 440
LINE, GAP, TOP = 20, 10, 44
INK, FAINT, FASTER, SLOWER = "#1f2328", "#e3e6ea", "#2f7d4f", "#b4532a"

Bar = tuple[str, float]


def add(parent: ElementTree.Element, tag: str, text: str | None = None, **attributes: object) -> None:
    written = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    ElementTree.SubElement(parent, tag, written).text = text


def draw(path: Path, title: str, groups: dict[str, list[Bar]]) -> None:
    """Each group has a heading and its bars, which are set against a line at 1."""
    bottom = TOP + sum(GAP + LINE * (1 + len(bars)) for bars in groups.values())
    height, most = bottom + 32, math.ceil(max(ratio for bars in groups.values() for _, ratio in bars))

    def x(ratio: float) -> int:
        return round(BARS_LEFT + BARS_WIDTH * ratio / most)

    font = {"font-family": "sans-serif", "font-size": "12", "fill": INK}
    size = {"width": str(WIDTH), "height": str(height), "viewBox": f"0 0 {WIDTH} {height}"}
    svg = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "role": "img"} | size | font)
    add(svg, "title", title)
    add(svg, "rect", width=WIDTH, height=height, fill="white")
    add(svg, "text", title, x=MARGIN, y=30, font_size=16, font_weight="bold")
    ticks = sorted({1, *range(0, most + 1, math.ceil(most / 8))})
    for tick in ticks:
        add(svg, "text", "1 = peer" if tick == 1 else str(tick), x=x(tick), y=bottom + 18, text_anchor="middle")
    y = TOP
    for heading, bars in groups.items():
        y += GAP + LINE
        add(svg, "text", heading, x=MARGIN, y=y - 6, font_weight="bold")
        top, end = y, y + LINE * len(bars)
        for tick in ticks:
            add(svg, "line", x1=x(tick), x2=x(tick), y1=top, y2=end, stroke=FAINT)
        for label, ratio in bars:
            colour = FASTER if ratio >= 1 else SLOWER
            add(svg, "text", label, x=BARS_LEFT - 8, y=y + 14, text_anchor="end")
            add(svg, "rect", x=BARS_LEFT, y=y + 3, width=x(ratio) - BARS_LEFT, height=LINE - 6, fill=colour)
            add(svg, "text", f"{ratio:.2f}", x=x(max(ratio, 1)) + 6, y=y + 14)
            y += LINE
        add(svg, "line", x1=x(1), x2=x(1), y1=top, y2=end, stroke=INK)
    ElementTree.indent(svg, "")
    path.write_text(ElementTree.tostring(svg, encoding="unicode") + "\n", encoding="utf-8")
