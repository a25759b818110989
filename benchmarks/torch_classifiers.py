"""Well-known classifiers, transformers and a detector in PyTorch, so that we meet the patterns that it exports."""

import io
import warnings
from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional

from benchmarks.torch_networks import Wired, conv, residual, stack


def normed(channels_in, channels_out, size=3, stride=1, activation=nn.ReLU6, **options):
    layer = conv(channels_in, channels_out, size, stride, bias=False, **options)
    return stack(layer, nn.BatchNorm2d(channels_out), activation())


class BasicBlock(nn.Module):
    """Its parts have the names that published weights use."""

    def __init__(self, channels_in, width):
        super().__init__()
        stride = width // channels_in
        self.conv1, self.bn1 = conv(channels_in, width, 3, stride, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = conv(width, width, bias=False), nn.BatchNorm2d(width)
        self.downsample = normed(channels_in, width, 1, stride, nn.Identity) if stride > 1 else nn.Identity()

    def forward(self, x):
        return torch.relu(self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


def resnet(depths=(3, 4, 6, 3), width=64):
    parts = OrderedDict(conv1=conv(3, width, 7, 2, bias=False), bn1=nn.BatchNorm2d(width), relu=nn.ReLU())
    parts["maxpool"], channels = nn.MaxPool2d(3, 2, 1), width
    for level, depth in enumerate(depths):
        first, channels = BasicBlock(channels, width << level), width << level
        parts[f"layer{level + 1}"] = stack(first, *(BasicBlock(channels, channels) for _ in range(depth - 1)))
    parts.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(channels, 1000))
    return nn.Sequential(parts)


MOBILENET_STAGES = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))


def mobilenet_v2(stages=MOBILENET_STAGES):
    layers, channels = [normed(3, 32, stride=2)], 32
    for width, depth, first_stride in stages:
        for stride in (first_stride, *[1] * (depth - 1)):
            hidden = channels * (6 if len(layers) > 1 else 1)
            body = [normed(channels, hidden, 1)] * (hidden > channels)
            body += normed(hidden, hidden, 3, stride, groups=hidden), normed(hidden, width, 1, activation=nn.Identity)
            layers.append((residual if (stride, channels) == (1, width) else stack)(*body))
            channels = width
    return stack(*layers, normed(channels, 1280, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000))


class VisionTransformer(nn.Module):
    def __init__(self, width=192, depth=12, heads=3, side=224):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, width, 16, 16), stack(nn.LayerNorm(width), nn.Linear(width, 1000))
        self.summary = nn.Parameter(torch.randn(1, 1, width))
        self.positions = nn.Parameter(torch.randn(1, (side // 16) ** 2 + 1, width) * 0.02)
        self.blocks = stack(*(self.block(width, heads) for _ in range(depth)))

    @staticmethod
    def block(width, heads):
        def attend(x, to_heads):
            parts = to_heads(x).reshape(x.shape[0], -1, 3, heads, width // heads).permute(2, 0, 3, 1, 4)
            return functional.scaled_dot_product_attention(*parts.unbind(0)).transpose(1, 2).reshape(x.shape)

        attention = residual(nn.LayerNorm(width), Wired(attend, nn.Linear(width, 3 * width)), nn.Linear(width, width))
        hidden = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        return stack(attention, residual(nn.LayerNorm(width), *hidden))

    def forward(self, x):
        tokens = torch.cat([self.summary.expand(x.shape[0], -1, -1), self.patches(x).flatten(2).transpose(1, 2)], 1)
        return self.head(self.blocks(tokens + self.positions)[:, 0])


class Detector(nn.Module):
    """In the manner of YOLOv8n: split blocks, a pyramid, and boxes decoded from distributions over 16 distances."""

    def __init__(self, width=16):
        super().__init__()
        w1, w2, w3, w4, w5 = (width << level for level in range(5))
        first = self.unit(3, w1, 3, 2), self.unit(w1, w2, 3, 2), self.split(w2, w2), self.unit(w2, w3, 3, 2)
        self.down = nn.ModuleList([stack(*first, self.split(w3, w3, 2))])
        self.down += [stack(self.unit(w3, w4, 3, 2), self.split(w4, w4, 2))]
        self.down += [stack(self.unit(w4, w5, 3, 2), self.split(w5, w5), self.unit(w5, w4, 1))]
        self.mix = self.unit(4 * w4, w5, 1)
        self.up = nn.ModuleList([self.split(w5 + w4, w4), self.split(w4 + w3, w3)])
        self.heads = nn.ModuleList(stack(self.unit(w, w3), self.unit(w3, w3), conv(w3, 144, 1)) for w in (w5, w4, w3))
        self.expectation = conv(16, 1, 1, bias=False)

    @staticmethod
    def unit(channels_in, channels_out, size=3, stride=1):
        return normed(channels_in, channels_out, size, stride, nn.SiLU)

    def split(self, channels_in, width, depth=1):
        def wiring(x, enter, leave, *inner):
            parts = list(enter(x).chunk(2, 1))
            parts.extend(block(parts[-1]) for block in inner)
            return leave(torch.cat(parts, 1))

        half = width // 2
        inner = (residual(self.unit(half, half), self.unit(half, half)) for _ in range(depth))
        return Wired(wiring, self.unit(channels_in, width, 1), self.unit((2 + depth) * half, width, 1), *inner)

    def forward(self, x):
        skips = [x := stage(x) for stage in self.down]
        pooled = [x, *(x := functional.max_pool2d(x, 5, 1, 2) for _ in range(3))]
        levels = [self.mix(torch.cat(pooled, 1))]
        for block, skip in zip(self.up, skips[1::-1], strict=True):
            levels.append(block(torch.cat([functional.interpolate(levels[-1], scale_factor=2), skip], 1)))
        found = torch.cat([head(level).flatten(2) for head, level in zip(self.heads, levels, strict=True)], 2)
        shares, scores = found.split([64, 80], 1)
        sides = self.expectation(shares.reshape(x.shape[0], 4, 16, -1).transpose(1, 2).softmax(1)).flatten(1, 2)
        near, far = sides.chunk(2, 1)
        return torch.cat([(far - near) / 2, far + near, scores.sigmoid()], 1)


def seeded(build, side=224, batch=1):
    """The module and an input for it. Its batch norms have seen such an input, so that the signal does not fade."""
    torch.manual_seed(0)
    module = build()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module(torch.randn(2, 3, side, side))
    return module.eval(), torch.randn(batch, 3, side, side)


def exported(module, sample, opset=17, dynamo=False, any_batch=False):
    """As ONNX. PyTorch's newer exporter, `dynamo`, needs onnxscript."""
    options = {"opset_version": opset, "dynamo": dynamo, "input_names": ["input"], "output_names": ["output"]}
    with warnings.catch_warnings(action="ignore"):
        if dynamo:
            shapes = ({0: "batch"},) if any_batch else None
            program = torch.onnx.export(module, (sample,), dynamic_shapes=shapes, verbose=False, **options)
            return program.model_proto.SerializeToString()
        axes = {"input": {0: "batch"}} if any_batch else None
        torch.onnx.export(module, (sample,), file := io.BytesIO(), dynamic_axes=axes, **options)
        return file.getvalue()


def published_resnet18():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    module = resnet((2, 2, 2, 2))
    module.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return module.eval()


def published_dinov2():
    from transformers import AutoModel

    return Wired(lambda x, model: model(x).last_hidden_state, AutoModel.from_pretrained("facebook/dinov2-small")).eval()


def photos():
    """A cat, a cup of coffee, an astronaut and a rocket, prepared as for ImageNet."""
    from skimage import data

    crops = []
    for pixels in (data.chelsea(), data.coffee(), data.astronaut(), data.rocket()):
        side, photo = min(pixels.shape[:2]), torch.tensor(pixels).permute(2, 0, 1)[None] / 255
        top, left = ((length - side) // 2 for length in pixels.shape[:2])
        square = photo[..., top : top + side, left : left + side]
        crops.append(functional.interpolate(square, 224, mode="bicubic", antialias=True))
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (torch.cat(crops) - mean) / spread
