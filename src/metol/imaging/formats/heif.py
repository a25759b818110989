"""HEIC and HEIF, through the optional pillow-heif."""

import numpy as np

from metol.imaging.containers.heif import Heif
from metol.imaging.formats.stored import Source, Stored, full_range


def read(source: Source) -> Stored:
    try:
        import pillow_heif
    except ImportError:
        raise source.error("reading HEIC needs an extra: pip install 'metol[heic]'") from None

    content = source.path.read_bytes()
    container = Heif(content)
    source.check_size(*container.size())
    file = pillow_heif.open_heif(content, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    picture = file[file.primary_index]
    samples = full_range(np.array(picture), picture.info["bit_depth"])
    # libheif has applied the crop and rotation, which EXIF only repeats.
    stored = Stored(samples, premultiplied=picture.premultiplied_alpha, orientation=1, frames=len(file))
    stored.profile = container.profile(grey=stored.space == "gray")
    return stored
