"""Readers of nodes as layers of whole tensors. Each reads one node; `program.tensor.rewriting` joins them."""
