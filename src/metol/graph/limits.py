"""The largest model that we load. Anything past these is refused before it costs time or memory."""

MAX_FILE_BYTES = 2**31 - 1  # of an ONNX file, which is all that protobuf holds; external data comes on top
MAX_NODES = 200_000  # with functions inlined and subgraphs counted
MAX_NESTING = 24  # subgraphs or function calls inside each other
MAX_RANK = 32
MAX_EXPANDED_BYTES = 2**30  # of all sparse weights together, once dense

# A folded constant may be this much larger than twice its inputs, and all folded constants share the second budget.
MAX_FOLD_GROWTH_BYTES = 2**20
MAX_TOTAL_FOLD_GROWTH_BYTES = 2**28
