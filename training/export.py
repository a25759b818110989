"""Networks to ONNX files and back.

PyTorch's exporters spell a pixel unshuffle as shape arithmetic, rename weights and record source
paths. Tracing the few operations that we use gives a plain graph whose weights load back by name.
"""

import operator
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import fx, nn

from training import networks

OPSET, IR_VERSION = 17, 8
ELEMENTWISE = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.truediv: "Div",
    "clamp": "Clip",
    "abs": "Abs",
    "sqrt": "Sqrt",
    "relu_": "Relu",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
}


class GraphWriter:
    """Collects the ONNX form of a traced network, one call at a time."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def write(self, call: fx.Node) -> None:
        """Append the operator that does what `call` does."""
        joins = call.target is torch.cat
        inputs, attributes = [source.name for source in (call.args[0] if joins else call.args[:1])], {}
        layer = self.network.get_submodule(call.target) if call.op == "call_module" else None
        if isinstance(layer, nn.AvgPool2d):
            kind = "AveragePool"
            attributes = {"kernel_shape": [layer.kernel_size] * 2, "strides": [layer.stride] * 2}
            attributes |= {"pads": [layer.padding] * 4}
        elif layer is not None:
            kind = "ConvTranspose" if layer.transposed else "Conv"
            inputs += [self._weight(*named) for named in layer.named_parameters(call.target)]
            attributes = {"kernel_shape": layer.kernel_size, "strides": layer.stride, "pads": layer.padding * 2}
        elif joins:
            kind, attributes = "Concat", {"axis": call.args[1]}
        elif call.target is networks.enlarge:
            kind, attributes = "Resize", {"mode": "linear"}
            inputs += ["", self._operand([1, 1, call.args[1], call.args[1]])]
        elif call.target is networks.space_to_depth:
            kind, attributes = "SpaceToDepth", {"blocksize": call.args[1]}
        elif call.target is networks.depth_to_space:
            kind, attributes = "DepthToSpace", {"blocksize": call.args[1]}
        else:
            kind = ELEMENTWISE[call.target]
            inputs += [self._operand(argument) for argument in call.args[1:]]
        self.nodes.append(helper.make_node(kind, inputs, [call.name], call.name, **attributes))

    def _weight(self, name: str, weight: torch.Tensor) -> str:
        self.constants.append(numpy_helper.from_array(weight.detach().half().numpy(), name))
        wide = f"{name}.float32"
        self.nodes.append(helper.make_node("Cast", [name], [wide], wide, to=TensorProto.FLOAT))
        return wide

    def _operand(self, argument: fx.Node | float | list[int]) -> str:
        if isinstance(argument, fx.Node):
            return argument.name
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(argument, np.float32), name))
        return name


def to_onnx(network: nn.Module, channels: tuple[int, ...]) -> onnx.ModelProto:
    """Return a network whose inputs have so many channels, for any height and width, with float16 weights."""
    *nodes, _ = fx.symbolic_trace(network.eval()).graph.nodes
    sources, calls = nodes[: len(channels)], nodes[len(channels) :]
    sources[0].name, calls[-1].name = "input", "output"
    writer = GraphWriter(network)
    for call in calls:
        writer.write(call)
    _, output_channels, side, _ = network(*(torch.zeros(1, count, 32, 32) for count in channels)).shape
    output_sides = ["height", "width"] if side == 32 else ["output_height", "output_width"]
    graph = helper.make_graph(
        writer.nodes,
        type(network).__name__,
        [
            helper.make_tensor_value_info(source.name, TensorProto.FLOAT, [1, count, "height", "width"])
            for source, count in zip(sources, channels, strict=True)
        ],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, output_channels, *output_sides])],
        writer.constants,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="metol")


def load_matching(network: nn.Module, path: Path) -> None:
    """Copy in each trained weight of an exported file that fits the one of that name in `network`.

    A weight fits if it is no larger. Its outputs give no weight to the inputs that it lacks, so a wider network starts
    with the same results. Outputs that it lacks keep their fresh weights, without which they could never learn.
    """
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
    fitting = [
        (name, weight, torch.tensor(stored[name]))
        for name, weight in network.named_parameters()
        if weight.requires_grad and name in stored and np.less_equal(stored[name].shape, weight.shape).all()
    ]
    if not fitting:
        raise ValueError(f"{path} shares no weight with {type(network).__name__}")
    with torch.no_grad():
        for name, weight, known in fitting:
            is_transposed = isinstance(network.get_submodule(name.rpartition(".")[0]), nn.ConvTranspose2d)
            axis = 1 if is_transposed else 0
            weight.narrow(axis, 0, known.shape[axis]).zero_()[tuple(map(slice, known.shape))] = known
