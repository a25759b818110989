"""A quantised network as layers over whole tensors of fixed shapes."""
