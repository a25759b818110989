"""Cuts a graph into few, large partitions that can run one after another."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from metol.graph.values import all_inputs, is_standard


class Dependencies:
    """Which values each node of a sorted graph reads, counting those that its subgraphs capture."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self.nodes = list(model.graph)
        self._position = {node: position for position, node in enumerate(self.nodes)}
        self._reads = {node: all_inputs(node) for node in self.nodes}
        self._readers: dict[ir.Value, list[ir.Node]] = defaultdict(list)
        for node, values in self._reads.items():
            for value in values:
                self._readers[value].append(node)

    def schedule(self, owners: Mapping[ir.Node, int]) -> list[list[ir.Node]]:
        """Groups of nodes with one owner each. A group reads only from itself and earlier groups."""
        # Who goes first can change the count: the other's early nodes may be able to wait for its next turn.
        schedules = [self._take_turns(owners, first) for first in sorted(set(owners.values()))]
        return min((self._dequantising_late(groups, owners) for groups in schedules), key=len, default=[])

    def _dequantising_late(self, groups: list[list[ir.Node]], owners: Mapping[ir.Node, int]) -> list[list[ir.Node]]:
        """A DequantizeLinear joins its first reader, since only together can they be an 8-bit kernel.

        So do the nodes that make its constants.
        """
        place = {node: index for index, group in enumerate(groups) for node in group}
        of_constants: set[ir.Node | None] = set()
        for node in self.nodes:
            if all(value.is_initializer() or value.producer() in of_constants for value in self._reads[node]):
                of_constants.add(node)
        delayed: set[ir.Node] = set()
        for node in reversed(self.nodes):
            readers = [reader for value in node.outputs for reader in self._readers[value]]
            serves_one = node in of_constants and any(
                is_standard(each, "Conv", "Gemm", "MatMul") or each in delayed for each in readers
            )
            if readers and (serves_one or is_standard(node, "DequantizeLinear")):
                first = min(readers, key=place.__getitem__)
                if owners[first] == owners[node]:
                    place[node] = place[first]
                    delayed.add(node)
        regrouped: list[list[ir.Node]] = [[] for _ in groups]
        for node in self.nodes:
            regrouped[place[node]].append(node)
        return [group for group in regrouped if group]

    def _take_turns(self, owners: Mapping[ir.Node, int], owner: int) -> list[list[ir.Node]]:
        waiting = {node: sum(value.producer() is not None for value in self._reads[node]) for node in self.nodes}
        ready: dict[int, list[ir.Node]] = defaultdict(list)
        for node in self.nodes:
            if not waiting[node]:
                ready[owners[node]].append(node)
        groups = []
        while candidates := [node for nodes in ready.values() for node in nodes]:
            if not ready[owner]:
                owner = owners[min(candidates, key=self._position.__getitem__)]
            group = []
            while ready[owner]:
                group.append(node := ready[owner].pop())
                for reader in (reader for value in node.outputs for reader in self._readers[value]):
                    waiting[reader] -= 1
                    if not waiting[reader]:
                        ready[owners[reader]].append(reader)
            groups.append(sorted(group, key=self._position.__getitem__))
        return groups

    def components(self, group: Sequence[ir.Node]) -> list[list[ir.Node]]:
        """Split a group into the parts that share no tensor but constants."""
        unseen = set(group)
        parts = []
        for seed in group:
            if seed not in unseen:
                continue
            unseen.remove(seed)
            part = [seed]
            for node in part:
                for value in (*self._reads[node], *node.outputs):
                    if not value.is_initializer():
                        linked = unseen.intersection((value.producer(), *self._readers[value]))
                        unseen -= linked
                        part += linked
            parts.append(sorted(part, key=self._position.__getitem__))
        return parts

    def extract(self, nodes: Sequence[ir.Node]) -> ir.Model:
        """A model of these nodes alone. It shares the weights."""
        inside = set(nodes)
        outer = {value: None for node in nodes for value in self._reads[node] if value.producer() not in inside}
        outputs = [
            value
            for node in nodes
            for value in node.outputs
            if value.is_graph_output() or not inside.issuperset(self._readers[value])
        ]
        view = ir.GraphView(
            [value for value in outer if not value.is_initializer()],
            outputs,
            nodes=nodes,
            initializers=[value for value in outer if value.is_initializer()],
            opset_imports=dict(self._model.opset_imports),
            name=self._model.graph.name or "partition",
        )
        return ir.Model(view.clone(), ir_version=self._model.ir_version)
