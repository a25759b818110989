"""The networks. All are local, and spend nearly all their work in 3x3 convolutions."""

from functools import cache

import torch
from torch import nn
from torch.nn import functional

from metol.imaging.noise.levels import BANDS
from training import xtrans

WIDTH = 32
# Below this mean level, the RGB denoiser fades out.
FAINTEST_LEVEL = 0.5 / 255
# The noise level at which the raw networks see every sensor.
EVEN_LEVEL = 0.02


@torch.fx.wrap
def space_to_depth(planes: torch.Tensor, size: int) -> torch.Tensor:
    """Pack square cells into channels, in the order of ONNX's operator."""
    batch, channels, height, width = planes.shape
    cells = planes.reshape(batch, channels, height // size, size, width // size, size)
    return cells.permute(0, 2, 4, 3, 5, 1).flatten(3).permute(0, 3, 1, 2)


@torch.fx.wrap
def depth_to_space(planes: torch.Tensor, size: int) -> torch.Tensor:
    """Undo `space_to_depth`."""
    batch, _, height, width = planes.shape
    cells = planes.reshape(batch, size, size, -1, height, width)
    return cells.permute(0, 3, 4, 1, 5, 2).reshape(batch, -1, height * size, width * size)


@torch.fx.wrap
def enlarge(planes: torch.Tensor, scale: int) -> torch.Tensor:
    """Enlarge bilinearly."""
    return functional.interpolate(planes, scale_factor=scale, mode="bilinear")


class Block(nn.Module):
    """Two 3x3 convolutions on a residual branch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + self.second(self.first(features).relu_())


def blocks(width: int, count: int) -> nn.Sequential:
    """Chain residual blocks of one width."""
    return nn.Sequential(*(Block(width) for _ in range(count)))


class Decoder(nn.Module):
    """A U-Net's level from its skip connection on, with the coarser levels and `depth` blocks at the coarsest."""

    def __init__(self, widths: tuple[int, ...], depth: int) -> None:
        super().__init__()
        width, inner = widths[:2]
        self.inner = UNet(widths[1:], depth) if len(widths) > 2 else blocks(inner, depth)
        self.up = nn.ConvTranspose2d(inner, width, 2, stride=2, bias=False)
        self.decode = Block(width)

    def forward(self, skip: torch.Tensor, coarse: torch.Tensor) -> torch.Tensor:
        return self.decode(skip + self.up(self.inner(coarse)))


class UNet(Decoder):
    """A whole level."""

    def __init__(self, widths: tuple[int, ...], depth: int) -> None:
        super().__init__(widths, depth)
        self.encode = Block(widths[0])
        self.down = nn.Conv2d(*widths[:2], 2, stride=2, bias=False)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        skip = self.encode(features)
        return super().forward(skip, self.down(skip))


@cache
def has_bfloat16() -> bool:
    """Whether the processor has instructions for it. Without them it is several times slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


class Correction(nn.Module):
    """A body between a first and a last convolution. Untrained, it returns zero."""

    def __init__(self, inputs: int, outputs: int, body: nn.Module, width: int = WIDTH) -> None:
        super().__init__()
        self.head = nn.Conv2d(inputs, width, 3, padding=1)
        self.body = body
        self.tail = zeroed(nn.Conv2d(width, outputs, 3, padding=1, bias=False))

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        # The two factors bring faint noise near the size at which fresh weights learn fastest.
        features = self.begin(planes * 4)
        if not (self.training and has_bfloat16()):
            return self.finish(self.body(*features)) * 0.125
        # The head stays in float32: bfloat16 would round away the noise that it must find.
        with torch.autocast("cpu", torch.bfloat16):
            return self.finish(self.body(*(each.bfloat16() for each in features))).float() * 0.125

    def begin(self, planes: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return what the body takes."""
        return (self.head(planes),)

    def finish(self, features: torch.Tensor) -> torch.Tensor:
        """Turn the body's features into the correction."""
        return self.tail(features)


class GatedCorrection(Correction):
    """A correction that the network can shut off, as it must where detail is far stronger than the noise."""

    def __init__(self, inputs: int, outputs: int, body: nn.Module, width: int = WIDTH) -> None:
        super().__init__(inputs, outputs, body, width)
        self.gate = zeroed(nn.Conv2d(width, outputs, 1))

    def finish(self, features: torch.Tensor) -> torch.Tensor:
        return self.tail(features) * (self.gate(features).sigmoid() * 2)


def zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    """Set all of a layer's parameters to zero."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def fixed_mixer(matrix: torch.Tensor) -> nn.Conv2d:
    """Return a 1x1 convolution that training leaves alone."""
    mixer = nn.Conv2d(matrix.shape[1], matrix.shape[0], 1, bias=False)
    mixer.weight = nn.Parameter(matrix[:, :, None, None], requires_grad=False)
    return mixer


class RgbDenoiser(nn.Module):
    """sRGB in 0..1 and its planes of noise levels, to sRGB. Sides are multiples of 8."""

    def __init__(self) -> None:
        super().__init__()
        self.gather = nn.AvgPool2d(2)
        self.correction = GatedCorrection(12 + BANDS, 12, UNet((48, 80, 96), depth=3), width=48)
        self.total = fixed_mixer(torch.full((1, BANDS), 1 / BANDS / FAINTEST_LEVEL))

    def forward(self, photo: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        packed, levels = space_to_depth(photo, 2), self.gather(noise)
        correction = self.correction(torch.cat([packed - 0.4, levels * 4], 1))
        # With no noise, nothing changes.
        return depth_to_space(packed + correction * self.total(levels).clamp(0, 1), 2)


def stabilise(values: torch.Tensor, shot: torch.Tensor) -> torch.Tensor:
    """Map values whose variance is 1 + shot * value to ones whose variance is 1. Below black it is the identity."""
    return values * 2 / ((values.relu() * shot + 1).sqrt() + 1)


def destabilise(even: torch.Tensor, shot: torch.Tensor) -> torch.Tensor:
    """Undo `stabilise`."""
    return even * (even.relu() * shot * 0.25 + 1)


class SensorDenoiser(nn.Module):
    """Packed planes of linear sensor values, each of the given colour, to the same.

    Values are in units of the read noise, and so is the plane `shot`: a value's variance is 1 + shot * value.
    """

    def __init__(self, colours: str, correction: nn.Module, mean_cell: int = 16) -> None:
        super().__init__()
        self.correction, self.mean_cell = correction, mean_cell
        alike = torch.tensor([[float(one == other) for one in colours] for other in colours])
        self.by_colour = fixed_mixer(alike / alike.sum(1))
        self.gather = nn.AvgPool2d(mean_cell)
        self.smooth = nn.AvgPool2d(3, stride=1, padding=1, count_include_pad=False)

    def forward(self, values: torch.Tensor, shot: torch.Tensor) -> torch.Tensor:
        even = stabilise(values, shot)
        even = even + self.correction(even * EVEN_LEVEL) * (1 / EVEN_LEVEL)
        clean = destabilise(even, shot)
        if self.training:
            return clean
        deviation = even.relu() * shot * 0.5 + 1
        return clean + self.bias((values - clean) / deviation) * deviation

    def bias(self, removed: torch.Tensor) -> torch.Tensor:
        """Return each colour's local mean of what was removed, in standard deviations of the noise.

        Noise has no mean, so this is the network's bias, which would tint deep shadows. The limit keeps
        a hot pixel from coming back as a stain.
        """
        cells = self.gather(removed.clamp(-6, 6))
        return enlarge(self.by_colour(self.smooth(cells)), self.mean_cell)


class BayerCorrection(GatedCorrection):
    """A U-Net without an encoder at its finest level, where layers cost most.

    The next level reads the four planes itself. So they are what waits for the decoder, and no wide image is kept.
    """

    def __init__(self, widths: tuple[int, ...] = (WIDTH, 48, 96)) -> None:
        super().__init__(4, 4, Decoder(widths, depth=2), widths[0])
        self.down = nn.Conv2d(4, widths[1], 4, stride=2, padding=1)

    def begin(self, planes: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.head(planes), self.down(planes)


class BayerDenoiser(SensorDenoiser):
    """For 2x2 cells packed as R, G1, G2, B. Sides are multiples of 16."""

    def __init__(self) -> None:
        super().__init__("RGGB", BayerCorrection())


class XTransCorrection(GatedCorrection):
    """A U-Net at half the sensor's size, between two layers that know each place in X-Trans's 6x6 cell.

    The first starts as a resampling to Bayer's pattern and the last as a plain copy, so Bayer weights are a good start.
    """

    def __init__(self) -> None:
        super().__init__(16, 16, UNet((WIDTH, 48, 96), depth=2))
        self.enter = nn.Conv2d(36, 9 * 16, 3, padding=1)
        self.leave = nn.Conv2d(9 * 16, 36, 1, bias=False)
        with torch.no_grad():
            zeroed(self.enter).weight.copy_(xtrans.to_bayer_weights())
            self.leave.weight.copy_(xtrans.from_bayer_weights())

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        return self.leave(space_to_depth(super().forward(depth_to_space(self.enter(planes), 3)), 3))


class XTransDenoiser(SensorDenoiser):
    """For 6x6 cells packed row by row. Sides are multiples of 4."""

    def __init__(self) -> None:
        super().__init__("".join(xtrans.ROWS), XTransCorrection(), mean_cell=4)


class LinearDenoiser(SensorDenoiser):
    """For three colours at every site. Sides are multiples of 32."""

    def __init__(self) -> None:
        super().__init__("RGB" * 4, GatedCorrection(12, 12, UNet((WIDTH, 48, 96), depth=2)))
        self.halve = nn.AvgPool2d(2)

    def forward(self, values: torch.Tensor, shot: torch.Tensor) -> torch.Tensor:
        return depth_to_space(super().forward(space_to_depth(values, 2), self.halve(shot)), 2)


class Upscaler(nn.Module):
    """sRGB in 0..1 to the same, `scale` times as large. Any size."""

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.correction = Correction(3, 3 * scale**2, blocks(WIDTH, 7))

    def forward(self, photo: torch.Tensor) -> torch.Tensor:
        return enlarge(photo, self.scale) + depth_to_space(self.correction(photo - 0.4), self.scale)
