"""Bar charts in SVG."""

from html import escape

COLOURS = {"ApogeeMQ": "#1f6feb", "RocketMQ": "#d9730d", "Kafka": "#6e7781"}
WIDTH, LEFT, LONGEST, BAR = 720, 90, 540, 16


def bars(title: str, groups: list[tuple[str, dict[str, tuple[float, str]]]]) -> str:
    """Each group has a length and a label for each server, and a scale of its own."""
    parts = [f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>']
    top = 34
    for name, values in groups:
        parts.append(f'<text x="10" y="{top + 14}">{escape(name.replace("`", ""))}</text>')
        top += 20
        longest = max(length for length, _ in values.values())
        for server, (length, label) in values.items():
            width, line = round(LONGEST * length / longest, 1), top + BAR - 4
            parts += [
                f'<text x="{LEFT - 6}" y="{line}" text-anchor="end" fill="#57606a">{server}</text>',
                f'<rect x="{LEFT}" y="{top}" width="{width}" height="{BAR - 2}" '
                f'fill="{COLOURS[server]}"/>',
                f'<text x="{LEFT + width + 6}" y="{line}">{escape(label)}</text>',
            ]
            top += BAR
        top += 8
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" '
            'font-family="sans-serif" font-size="13">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
