"""Networks of whole tensors with fixed shapes, such as classifiers and transformers, as plain data."""
