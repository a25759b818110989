"""Reads a graph of QuantizeLinear, DequantizeLinear and the operators between them as a quantised program."""
