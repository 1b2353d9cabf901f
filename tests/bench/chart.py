"""Medians as bars and ranges as whiskers, one panel for each measure."""

from html import escape

PANEL_PX, LABEL_PX, BAR_PX, ROW_PX = 480, 135, 270, 22
OURS_COLOUR, OTHERS_COLOUR = "#2a7f62", "#b4bcc6"


def _text(x, y, words, more=""):
    return f'<text x="{x:.0f}" y="{y}" {more}>{escape(words)}</text>'


def _panel(samples, ours):
    scale = BAR_PX / (max(map(max, samples.values())) or 1)
    yield _text(0, 14, f"{samples.title} ({samples.unit})", 'font-weight="bold"')
    for row, (setup, values) in enumerate(samples.items(), 1):
        y, median = row * ROW_PX + 4, samples.median(setup)
        low, high = (LABEL_PX + value * scale for value in (min(values), max(values)))
        colour = OURS_COLOUR if setup in ours else OTHERS_COLOUR
        yield _text(0, y + 12, setup)
        size = f'width="{median * scale:.0f}" height="16"'
        yield f'<rect x="{LABEL_PX}" y="{y}" {size} fill="{colour}"/>'
        yield f'<path d="M{low:.0f} {y + 8}H{high:.0f}" stroke="#222"/>'
        yield _text(high + 6, y + 12, f"{median:.3g}" if median < 1000 else f"{median:,.0f}")


def draw(measures, path, ours=("k3sprio",)):
    panel_height_px = ROW_PX * (2 + max(map(len, measures)))
    height_px = 12 + panel_height_px * -(-len(measures) // 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * PANEL_PX}" height="{height_px}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for number, samples in enumerate(measures):
        x, y = 12 + number % 2 * PANEL_PX, 12 + number // 2 * panel_height_px
        lines += [f'<g transform="translate({x} {y})">', *_panel(samples, ours), "</g>"]
    path.write_text("\n".join([*lines, "</svg>\n"]))
