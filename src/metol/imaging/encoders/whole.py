"""JPEG and WebP, whose libraries take the whole 8-bit picture at once."""

import logging
from abc import ABC, abstractmethod
from typing import BinaryIO

import imagecodecs
import numpy as np

from metol.errors import PhotoError
from metol.imaging.colour.management import to_srgb
from metol.imaging.encoders.base import Picture
from metol.imaging.metadata.embedding import tagged
from metol.imaging.photo import Photo, Pixels
from metol.imaging.preview import display_pixels

_log = logging.getLogger("metol")

_THUMBNAIL_SIDE = 160


class _WholeEncoder(ABC):
    def __init__(self, file: BinaryIO, picture: Picture, samples: int) -> None:
        self._file = file
        self._picture = picture
        self._pixels = np.empty((picture.height, picture.width, samples), np.uint8)

    def compress(self, strip: Pixels, top: int) -> bytes:
        self._pixels[top : top + len(strip)] = self._adapt(strip)
        return b""

    def append(self, compressed: bytes) -> None:
        self._file.write(compressed)

    def finish(self) -> None:
        try:
            self.append(self._encode())
        except RuntimeError as error:
            raise PhotoError(f"{self._picture.path}: cannot be encoded ({error}); use TIFF") from error

    @abstractmethod
    def _adapt(self, strip: Pixels) -> Pixels: ...

    @abstractmethod
    def _encode(self) -> bytes: ...


class JpegEncoder(_WholeEncoder):
    def __init__(self, file: BinaryIO, picture: Picture) -> None:
        super().__init__(file, picture, picture.colours)
        self._lost_alpha = False

    def _adapt(self, strip: Pixels) -> Pixels:
        if not self._picture.has_alpha:
            return strip
        colours, alpha = strip[..., :-1], strip[..., -1:]
        if alpha.min() < 255:
            self._lost_alpha = True
        return np.asarray(255 - ((255 - colours) * alpha.astype(np.uint16) + 127) // 255)

    def _encode(self) -> bytes:
        picture = self._picture
        if self._lost_alpha:
            _log.warning("%s: JPEG has no transparency, so the picture is laid on white", picture.path)
        # Halving the chroma would throw away more than a high quality keeps.
        subsampling = "444" if picture.quality >= 90 or picture.colours == 1 else "420"
        content = imagecodecs.jpeg8_encode(self._pixels, level=picture.quality, subsampling=subsampling, optimize=True)
        thumbnail = b""
        if picture.metadata.exif:
            small = display_pixels(Photo(self._pixels, profile=picture.profile), _THUMBNAIL_SIDE)
            thumbnail = imagecodecs.jpeg8_encode(small, level=75, optimize=True)
        return tagged(content, picture.metadata, picture.path, profile=picture.profile, thumbnail=thumbnail)


class WebpEncoder(_WholeEncoder):
    """WebP has no grey, so a grey picture becomes sRGB."""

    def __init__(self, file: BinaryIO, picture: Picture) -> None:
        super().__init__(file, picture, 3 + picture.has_alpha)

    def _adapt(self, strip: Pixels) -> Pixels:
        if self._picture.colours == 3:
            return strip
        grey, profile = strip[..., :1], self._picture.profile
        return np.dstack([to_srgb(grey, profile, np.uint8) if profile else grey.repeat(3, axis=2), strip[..., 1:]])

    def _encode(self) -> bytes:
        picture = self._picture
        lossless = picture.quality == 100
        # For lossless WebP the level is the effort.
        level, method = (25, 1) if lossless else (picture.quality, 3)
        content = imagecodecs.webp_encode(self._pixels, level=level, lossless=lossless, method=method)
        return tagged(
            content, picture.metadata, picture.path, profile=picture.profile if picture.colours == 3 else None
        )
