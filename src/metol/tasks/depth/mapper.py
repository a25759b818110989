"""The stage that makes a depth map, or a mask of a range of distances."""

import numpy as np

from metol.imaging.photo import Floats, Photo, bands
from metol.imaging.preview import display_pixels
from metol.pipeline.network import LoadedModel
from metol.pipeline.stage import MapStage
from metol.tasks.depth.spec import DepthOptions
from metol.tasks.maps.contract import DEPTH_FORMAT
from metol.tasks.maps.guided import enlarged
from metol.tasks.maps.model import MapModel

_FADE = 0.1
# A spread this small, as a share of the values, is rounding.
_FLAT = 1e-5


class DepthMapper(MapStage):
    def __init__(self, model: LoadedModel, options: DepthOptions) -> None:
        self._model, self._range = MapModel(model, DEPTH_FORMAT), options.range

    @property
    def provider(self) -> str:
        return self._model.provider

    def map(self, photo: Photo) -> Floats:
        pixels = display_pixels(photo)
        plane = self._model.plane(pixels).astype(np.float64) * (1 if self._model.format.output_inverse_depth else -1)
        is_flat = np.ptp(plane) <= _FLAT * np.abs(plane).max()
        self.doubt = "is all at one distance, as the model sees it" if is_flat else ""
        plane = np.zeros_like(plane) if is_flat else (plane - plane.min()) / np.ptp(plane)
        nearness = enlarged(plane.astype(np.float32), pixels)
        return as_range_mask(nearness, *self._range) if self._range else nearness


def as_range_mask(nearness: Floats, near: float, far: float) -> Floats:
    """Turn a depth map, in place, into the mask of these distances."""
    for top, bottom in bands(*nearness.shape):
        nearness[top:bottom] = _within(1 - nearness[top:bottom], near, far)
    return nearness


def _within(distance: Floats, near: float, far: float) -> Floats:
    """Half at each end of the range, except at the photo's own nearest and farthest, and whole in its middle."""
    margin = np.minimum(distance - (near or -1), (far if far < 1 else 2) - distance)
    share = np.clip(0.5 + margin / min(_FADE, far - near), 0, 1)
    return np.asarray(share * share * (3 - 2 * share))
