"""Face regions, which XMP states in stored coordinates and which must turn with the pixels."""

import re
from contextlib import suppress
from dataclasses import replace

from metol.imaging.metadata import xmp
from metol.imaging.metadata.library import exclusive
from metol.imaging.metadata.model import Metadata

_AREA_X = re.compile(r"(Xmp\.mwg-rs\.Regions/.*/stArea:)x")
_DIMENSIONS = "Xmp.mwg-rs.Regions/mwg-rs:AppliedToDimensions/stDim:"


def with_upright_regions(metadata: Metadata, orientation: int) -> Metadata:
    if orientation == 1 or "mwg-rs:" not in metadata.xmp:
        return metadata
    with exclusive():
        properties = xmp.parse(metadata.xmp)
        texts = xmp.as_texts(properties)
        areas = [found[1] for key in texts if (found := _AREA_X.fullmatch(key))]
        if orientation >= 5:
            pairs = [(area + "x", area + "y") for area in areas]
            pairs += [(owner + "w", owner + "h") for owner in (*areas, _DIMENSIONS)]
            for one, other in pairs:
                if one in texts and other in texts:
                    texts[one], texts[other] = texts[other], texts[one]
        for axis, orientations in (("x", (2, 3, 6, 7)), ("y", (3, 4, 7, 8))):
            for area in areas if orientation in orientations else ():
                with suppress(KeyError, ValueError):
                    texts[area + axis] = f"{1 - float(texts[area + axis]):.6g}"
        for key, text in texts.items():
            if key.startswith((*areas, _DIMENSIONS)):
                properties[key].setValue(text)
        return replace(metadata, xmp=xmp.serialise(properties))
