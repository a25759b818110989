"""Well-known restoration networks in PyTorch, with seeded weights, so that we meet the patterns that it exports."""

import io
import warnings
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def conv(channels_in, channels_out, size=3, stride=1, **options):
    return nn.Conv2d(channels_in, channels_out, size, stride, **{"padding": size // 2, **options})


def stack(*modules):
    return nn.Sequential(*modules)


class Wired(nn.Module):
    """A module whose forward pass is `wiring(input, *parts)`."""

    def __init__(self, wiring, *parts):
        super().__init__()
        self.wiring, self.parts = wiring, nn.ModuleList(parts)

    def forward(self, x):
        return self.wiring(x, *self.parts)


def residual(*modules, gain=None):
    return Wired(lambda x, body: x + (body(x) if gain is None else body(x) * gain), stack(*modules))


def bypassed(*modules, skip_first=True):
    """The input beside what the modules make of it."""
    return Wired(lambda x, body: torch.cat([x, body(x)][:: 1 if skip_first else -1], 1), stack(*modules))


def nind_unet():
    def block(channels_in, width):
        pairs = pairwise((channels_in, width, width))
        return stack(*(stack(conv(*pair), nn.BatchNorm2d(width), nn.ReLU()) for pair in pairs))

    inner = block(512, 512)
    for outer, width, result in ((256, 512, 256), (128, 256, 128), (64, 128, 64), (3, 64, 64)):
        deeper = bypassed(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(width, width, 2, 2))
        inner = stack(block(outer, width), deeper, block(2 * width, result))
    return stack(inner, conv(64, 3, 1), nn.Sigmoid())


def utnet2():
    def block(channels_in, width):
        return stack(conv(channels_in, width), nn.LeakyReLU(0.2), conv(width, width), nn.LeakyReLU(0.2))

    inner = block(256, 512)
    for outer, width in ((128, 256), (64, 128), (32, 64), (4, 32)):
        deeper = bypassed(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, 2), skip_first=False)
        inner = stack(block(outer, width), deeper, block(2 * width, width))
    return stack(inner, conv(32, 12, 1), nn.PixelShuffle(2))


def realplksr():
    def partly(x, large):
        first, rest = x.split([16, 48], 1)
        return torch.cat([large(first), rest], 1)

    def repeated(x):
        # repeat_interleave, spelled so that ncnn can convert it.
        return x.unsqueeze(2).repeat(1, 1, 16, 1, 1).reshape(1, 48, *x.shape[2:])

    def block():
        gate = Wired(lambda x, scores: x * torch.sigmoid(scores(x)), conv(64, 64))
        mixer = conv(64, 128), nn.Mish(), conv(128, 64)
        return residual(*mixer, Wired(partly, conv(16, 16, 17)), gate, conv(64, 64, 1), nn.GroupNorm(4, 64))

    body = stack(conv(3, 64), *(block() for _ in range(28)), conv(64, 48))
    return stack(Wired(lambda x, body: body(x) + repeated(x), body), nn.PixelShuffle(4))


def rrdb():
    def dense():
        growth = (bypassed(conv(64 + 32 * index, 32), nn.LeakyReLU(0.2)) for index in range(4))
        return residual(*growth, conv(192, 64), gain=0.2)

    trunk = residual(*(residual(dense(), dense(), dense(), gain=0.2) for _ in range(23)), conv(64, 64))
    doublings = (stack(nn.Upsample(scale_factor=2), conv(64, 64), nn.LeakyReLU(0.2)) for _ in range(2))
    return stack(conv(3, 64), trunk, *doublings, conv(64, 64), nn.LeakyReLU(0.2), conv(64, 3))


def compact():
    layers = (stack(conv(*pair), nn.PReLU(64)) for pair in pairwise((3, *[64] * 33)))
    body = stack(*layers, conv(64, 48), nn.PixelShuffle(4))
    return Wired(lambda x, body: body(x) + functional.interpolate(x, scale_factor=4), body)


def span():
    def attend(x, body):
        features = body(x)
        return (features + x) * (torch.sigmoid(features) - 0.5)

    def blocks(count):
        bodies = (stack(conv(48, 48), nn.SiLU(), conv(48, 48), nn.SiLU(), conv(48, 48)) for _ in range(count))
        return stack(*(Wired(attend, body) for body in bodies))

    def gather(x, first, middle, last):
        early = first(x)
        late = middle(early)
        return torch.cat([x, last(late), early, late], 1)

    trunk = Wired(gather, blocks(1), blocks(4), stack(blocks(1), conv(48, 48)))
    return stack(conv(3, 48), trunk, conv(192, 48, 1), conv(48, 48), nn.PixelShuffle(4))


def rlfn():
    def attend(x, narrow, coarse, fine, widen):
        few = narrow(x)
        context = functional.interpolate(coarse(few), x.shape[2:], mode="bilinear")
        return x * torch.sigmoid(widen(context + fine(few)))

    def block():
        coarse = stack(conv(16, 16, stride=2, padding=0), nn.MaxPool2d(7, 3), conv(16, 16))
        local = residual(*(stack(conv(52, 52), nn.LeakyReLU(0.05)) for _ in range(3)))
        return stack(local, conv(52, 52, 1), Wired(attend, conv(52, 16, 1), coarse, conv(16, 16, 1), conv(16, 52, 1)))

    return stack(conv(3, 52), residual(*(block() for _ in range(6)), conv(52, 52)), conv(52, 48), nn.PixelShuffle(4))


class ChannelNorm(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gain, self.bias = (nn.Parameter(torch.rand(channels, 1, 1)) for _ in range(2))

    def forward(self, x):
        mean = x.mean(1, keepdim=True)
        variance = (x - mean).pow(2).mean(1, keepdim=True)
        return self.gain * ((x - mean) / (variance + 1e-6).sqrt()) + self.bias


def nafnet():
    def gate():
        return Wired(lambda x: torch.mul(*x.chunk(2, 1)))

    def block(width):
        attention = Wired(lambda x, mix: x * mix(functional.adaptive_avg_pool2d(x, 1)), conv(width, width, 1))
        spatial = conv(width, 2 * width, 1), conv(2 * width, 2 * width, groups=2 * width), gate(), attention
        halves = (
            residual(ChannelNorm(width), *body, conv(width, width, 1), gain=torch.rand(width, 1, 1))
            for body in (spatial, (conv(width, 2 * width, 1), gate()))
        )
        return stack(*halves)

    inner = stack(*(block(512) for _ in range(12)))
    for width, depth in ((256, 8), (128, 4), (64, 2), (32, 2)):
        up = conv(2 * width, 4 * width, 1, bias=False), nn.PixelShuffle(2)
        deeper = residual(conv(width, 2 * width, 2, 2, padding=0), inner, *up)
        inner = stack(*(block(width) for _ in range(depth)), deeper, block(width), block(width))
    return residual(conv(3, 32), inner, conv(32, 3))


def pmrid():
    def separable(channels_in, channels_out, size=3, stride=1):
        spatial = conv(channels_in, channels_in, size, stride, groups=channels_in, bias=False)
        return stack(spatial, conv(channels_in, channels_out, 1))

    def encoder(channels_in, width, stride):
        body = stack(separable(channels_in, width // 4, 5, stride), nn.ReLU(), separable(width // 4, width, 5))
        shortcut = nn.Identity() if stride == 1 else separable(channels_in, width, 3, stride)
        return Wired(lambda x, body, shortcut: torch.relu(body(x) + shortcut(x)), body, shortcut)

    def decoder(width):
        return residual(separable(width, width), nn.ReLU(), separable(width, width))

    inner = stack(separable(512, 64), nn.ReLU())
    levels = ((256, 512, 4, 64, 64), (128, 256, 4, 64, 32), (64, 128, 2, 32, 32), (16, 64, 2, 32, 16))
    for outer, width, depth, rising, result in levels:
        down = encoder(outer, width, 2), *(encoder(width, width, 1) for _ in range(depth - 1))
        deeper = stack(*down, inner, decoder(rising), nn.ConvTranspose2d(rising, result, 2, 2))
        inner = Wired(lambda x, deeper, skip: deeper(x) + torch.relu(skip(x)), deeper, separable(outer, result))
    return residual(conv(4, 16), nn.ReLU(), inner, decoder(16), conv(16, 4))


# Each network's builder, input channels and tile side.
NETWORKS = {
    "NIND U-Net": (nind_unet, 3, 768),
    "UtNet2": (utnet2, 4, 512),
    "RealPLKSR": (realplksr, 3, 256),
    "RRDB": (rrdb, 3, 128),
    "Compact": (compact, 3, 256),
    "SPAN": (span, 3, 256),
    "RLFN": (rlfn, 3, 256),
    "NAFNet": (nafnet, 3, 512),
    "PMRID": (pmrid, 4, 512),
}


def build(name, side=None):
    """The module, a tile for it, and its export as ONNX."""
    builder, channels, usual_side = NETWORKS[name]
    torch.manual_seed(0)
    module, tile = builder().eval(), torch.rand(1, channels, side or usual_side, side or usual_side)
    with torch.no_grad():
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight *= 1.7  # The default makes the signal fade, and a faded one agrees too easily.
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        names = {"input_names": ["input"], "output_names": ["output"]}
        torch.onnx.export(module, (tile,), exported, opset_version=20, dynamo=False, **names)
    return module, tile, exported.getvalue()
