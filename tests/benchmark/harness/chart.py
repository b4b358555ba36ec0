"""The chart, as SVG: a group of bars for each load, each bar a subject's share of the floor."""

from html import escape

_TITLE = "Round trips per CPU second without TCP pacing, as a share of the floor"
_WIDTH = 720
_BARS_LEFT = 100
_BARS_WIDTH = 560
_ROW_HEIGHT = 20
_TOP = 64


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def draw(shares: dict[str, dict[str, float]], highlighted: set[str]) -> str:
    """`shares` maps the title of a load to each subject's share."""
    scale = _BARS_WIDTH / max(1.0, *(max(group.values()) for group in shares.values()))
    floor_x = _BARS_LEFT + scale
    shapes = []
    y = _TOP
    for title, group in shares.items():
        shapes.append(_text(16, y, title, 'font-weight="bold"'))
        y += 8
        for name, share in group.items():
            colour = "#1f6feb" if name in highlighted else "#a8b1bb"
            shapes += [
                _text(_BARS_LEFT - 8, y + 13, name, 'text-anchor="end"'),
                f'<rect x="{_BARS_LEFT}" y="{y}" width="{share * scale:.0f}" height="16" '
                f'fill="{colour}"/>',
                _text(_BARS_LEFT + share * scale + 6, y + 13, f"{share:.2f}"),
            ]
            y += _ROW_HEIGHT
        y += _ROW_HEIGHT + 4
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
        f'viewBox="0 0 {_WIDTH} {y}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(16, 24, _TITLE, 'font-size="16"'),
        _text(floor_x, _TOP - 18, "floor", 'text-anchor="middle"'),
        f'<path d="M{floor_x:.0f} {_TOP - 12}V{y - _ROW_HEIGHT}" stroke="#d0d7de"/>',
        *shapes,
        "</svg>\n",
    ])
