"""The networks. All are local, and spend nearly all their work in 3x3 convolutions."""

import torch
from torch import nn
from torch.nn import functional

WIDTH = 32
KNEE = 0.01
MEAN_CELL = 16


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


class UNet(nn.Module):
    """One level of a U-Net, with the coarser levels inside it and `depth` blocks at the coarsest."""

    def __init__(self, widths: tuple[int, ...], depth: int) -> None:
        super().__init__()
        width, inner = widths[:2]
        self.encode = Block(width)
        self.down = nn.Conv2d(width, inner, 2, stride=2, bias=False)
        self.inner = UNet(widths[1:], depth) if len(widths) > 2 else blocks(inner, depth)
        self.up = nn.ConvTranspose2d(inner, width, 2, stride=2, bias=False)
        self.decode = Block(width)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        skip = self.encode(features)
        return self.decode(skip + self.up(self.inner(self.down(skip))))


class Correction(nn.Module):
    """A body between a first and a last convolution. Untrained, it returns zero."""

    def __init__(self, inputs: int, outputs: int, body: nn.Module) -> None:
        super().__init__()
        self.head = nn.Conv2d(inputs, WIDTH, 3, padding=1)
        self.body = body
        self.tail = nn.Conv2d(WIDTH, outputs, 3, padding=1, bias=False)
        nn.init.zeros_(self.tail.weight)

    def forward(self, planes: torch.Tensor) -> torch.Tensor:
        # The two factors bring faint noise near the size at which fresh weights learn fastest.
        features = self.head(planes * 4)
        if not self.training:
            return self.tail(self.body(features)) * 0.125
        # The head stays in float32: bfloat16 would round away the noise that it must find.
        with torch.autocast("cpu", torch.bfloat16):
            return self.tail(self.body(features.bfloat16())).float() * 0.125


def compress(linear: torch.Tensor) -> torch.Tensor:
    """Even out shot noise with a signed square root that turns linear near black."""
    return linear / (linear.abs() + KNEE).sqrt()


def expand(even: torch.Tensor) -> torch.Tensor:
    """Undo `compress`."""
    return even * (even.abs() + (even * even + 4 * KNEE).sqrt()) * 0.5


class RgbDenoiser(nn.Module):
    """sRGB in 0..1 to the same. Sides are multiples of 8."""

    def __init__(self) -> None:
        super().__init__()
        self.correction = Correction(12, 12, UNet((WIDTH, 64, 96), depth=3))

    def forward(self, photo: torch.Tensor) -> torch.Tensor:
        packed = space_to_depth(photo, 2)
        return depth_to_space(packed + self.correction(packed - 0.4), 2)


def fixed_mixer(matrix: torch.Tensor) -> nn.Conv2d:
    """Return a 1x1 convolution that training leaves alone."""
    mixer = nn.Conv2d(matrix.shape[1], matrix.shape[0], 1, bias=False)
    mixer.weight = nn.Parameter(matrix[:, :, None, None], requires_grad=False)
    return mixer


class SensorDenoiser(nn.Module):
    """Packed planes of linear sensor values, each of the given colour, to the same. Sides are multiples of 16."""

    def __init__(self, colours: str) -> None:
        super().__init__()
        self.correction = Correction(len(colours), len(colours), UNet((WIDTH, 48, 96), depth=2))
        alike = torch.tensor([[float(one == other) for one in colours] for other in colours])
        self.by_colour = fixed_mixer(alike / alike.sum(1))
        self.gather = nn.AvgPool2d(MEAN_CELL)
        self.smooth = nn.AvgPool2d(3, stride=1, padding=1, count_include_pad=False)

    def forward(self, linear: torch.Tensor) -> torch.Tensor:
        even = compress(linear)
        clean = expand(even + self.correction(even))
        return clean if self.training else clean + self.lost_light(linear - clean)

    def lost_light(self, removed: torch.Tensor) -> torch.Tensor:
        """Return each colour's local mean of what was removed.

        Noise has no mean, so this is the network's bias, which would tint deep shadows. The limit keeps
        a hot pixel from coming back as a stain.
        """
        cells = self.gather(removed.clamp(-0.125, 0.125))
        return enlarge(self.by_colour(self.smooth(cells)), MEAN_CELL)


class BayerDenoiser(SensorDenoiser):
    """Packed R, G1, G2, B to RGB at full size, in which each site's own colour is the result."""

    def __init__(self) -> None:
        super().__init__("RGGB")
        # Which plane fills R, G and B at each of a cell's four sites.
        self.spread = fixed_mixer(torch.eye(4)[[0, 1, 3, 0, 1, 3, 0, 2, 3, 0, 2, 3]])

    def forward(self, packed: torch.Tensor) -> torch.Tensor:
        clean = super().forward(packed)
        return clean if self.training else depth_to_space(self.spread(clean), 2)


class LinearDenoiser(SensorDenoiser):
    """Demosaiced linear camera RGB to the same. Sides are multiples of 32."""

    def __init__(self) -> None:
        super().__init__("RGB" * 4)

    def forward(self, linear: torch.Tensor) -> torch.Tensor:
        return depth_to_space(super().forward(space_to_depth(linear, 2)), 2)


class Upscaler(nn.Module):
    """sRGB in 0..1 to the same, `scale` times as large. Any size."""

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.correction = Correction(3, 3 * scale**2, blocks(WIDTH, 7))

    def forward(self, photo: torch.Tensor) -> torch.Tensor:
        return enlarge(photo, self.scale) + depth_to_space(self.correction(photo - 0.4), self.scale)
