"""A pass that lets a graph be cut at its 8-bit tensors."""

import onnx_ir as ir

from metol.graph.naming import UniqueNames
from metol.graph.values import is_standard


def unshare_dequantising(model: ir.Model) -> None:
    """Give each reader of a DequantizeLinear its own, so that both can go to one partition."""
    graph, names = model.graph, UniqueNames()
    values = [value for each in model.graphs() for value in (*each.inputs, *each.initializers.values())]
    values += [value for node in graph.all_nodes() for value in node.outputs]
    for name in {str(value.name) for value in values} | {str(node.name) for node in graph.all_nodes()}:
        names.claim(name)
    for node in [node for node in graph if is_standard(node, "DequantizeLinear")]:
        shared = node.outputs[0]
        readers = [reader for reader in shared.consumers() if reader.graph is graph]
        for reader in readers[0 if shared.is_graph_output() else 1 :]:
            own = ir.Value(name=names.claim(str(shared.name)), type=shared.type, shape=shared.shape)
            attributes, name = list(node.attributes.values()), names.claim(str(node.name))
            graph.insert_before(reader, ir.Node("", node.op_type, node.inputs, attributes, outputs=[own], name=name))
            for index in [index for index, value in enumerate(reader.inputs) if value is shared]:
                reader.replace_input_with(index, own)
