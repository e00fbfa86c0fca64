"""A colour for each line of a chart, on a light or a dark ground."""

import colorsys

# Okabe and Ito's, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")


def colours(count: int) -> list[str]:
    """So many different colours. Where there are many, neighbours in hue differ in lightness."""
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    wheel = (colorsys.hls_to_rgb(0.57 + n / count, (0.42, 0.62)[n % 2], 0.7) for n in range(count))
    return [f"#{bytes(round(255 * part) for part in rgb).hex()}" for rgb in wheel]
