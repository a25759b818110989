"""The before/after picture: the middle of a photo and of its result, side by side, pixel for pixel."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from metol.imaging.output import OutputFormat
from metol.imaging.photo import Photo, Pixels, Region, quantise
from metol.imaging.preview import display_pixels
from metol.imaging.target import Place
from metol.imaging.writing import write_photo

_PANEL_SIDE = 1024
_GAP = 8
_CAPTION_HEIGHT = 28
_PAPER, _INK = (24, 24, 24), (230, 230, 230)


def shown_region(width: int, height: int, scale: int = 1) -> Region:
    """Left, top, width and height of what a comparison shows of a source of this size."""
    shown_width, shown_height = min(width, _PANEL_SIDE // scale), min(height, _PANEL_SIDE // scale)
    return (width - shown_width) // 2, (height - shown_height) // 2, shown_width, shown_height


class Comparison:
    """Keeps only the part of a result that it will show, so the result can stream past."""

    def __init__(self, photo: Photo, scale: int = 1) -> None:
        left, top, width, height = shown_region(photo.width, photo.height, scale)
        self._before = photo.crop(left, top, width, height)
        self._scale = scale
        self._top, self._left = top * scale, left * scale
        self._after = np.zeros((height * scale, width * scale, photo.channels), np.float32)

    def add(self, top: int, rows: Pixels) -> None:
        """Rows of the result in the photo's own encoding, from its row `top` on."""
        height, width = self._after.shape[:2]
        first, last = max(top, self._top), min(top + len(rows), self._top + height)
        if first < last:
            part = rows[first - top : last - top, self._left : self._left + width]
            self._after[first - self._top : last - self._top] = quantise(part, np.float32)

    def write(self, target: Place) -> None:
        height, width = self._after.shape[:2]
        alpha = self._before.alpha
        if alpha is not None:
            alpha = alpha.repeat(self._scale, axis=0).repeat(self._scale, axis=1)
        panels = {"Before": self._before, "After": replace(self._before, pixels=self._after, alpha=alpha)}

        sheet = Image.new("RGB", (2 * width + _GAP, height + _CAPTION_HEIGHT), _PAPER)
        for index, (caption, photo) in enumerate(panels.items()):
            left = index * (width + _GAP)
            # An ordinary enlargement is the fair thing to hold against an upscaler.
            panel = Image.fromarray(display_pixels(photo)).resize((width, height), Image.Resampling.BICUBIC)
            sheet.paste(panel, (left, _CAPTION_HEIGHT))
            ImageDraw.Draw(sheet).text((left + 6, 4), caption, _INK, ImageFont.load_default(16))
        write_photo(target, Photo(np.asarray(sheet)), OutputFormat.named(None, Path(target)))


def write_comparison(target: Place, before: Photo, after: Photo) -> None:
    comparison = Comparison(before, after.height // before.height)
    comparison.add(0, after.pixels)
    comparison.write(target)
