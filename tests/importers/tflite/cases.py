"""One-operator float and integer graphs. Every builtin that we list must be here, or in test_control_flow."""

from itertools import product

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.importers.tflite.files import Graph, Operator, Tensor, constant, fed, options, single

RANDOM = np.random.default_rng(4)
SAME, VALID = 0, 1
CASES = []


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def image(*shape):
    return fed(2 * normal(*shape or (2, 7, 6, 4)))


def positive():
    return fed(np.abs(normal(2, 7, 6, 4)) + 0.1)


def integers(*shape, low=-9, high=10, dtype=np.int32):
    return fed(RANDOM.integers(low, high, shape).astype(dtype))


def flags(*shape):
    return fed(RANDOM.random(shape) < 0.5)


def case(*arguments, **keywords):
    CASES.append(single(*arguments, **keywords))


def _convolutions():
    for padding, (stride, dilation), activation in zip(
        [SAME, VALID] * 4,
        [(1, 1), (1, 1), (2, 1), (2, 1), (1, 2), (1, 2), (2, 2), (3, 1)],
        [0, 1, 2, 3] * 2,
        strict=True,
    ):
        window = {
            "padding": padding,
            "strideH": stride,
            "strideW": min(stride, 2),
            "fusedActivationFunction": activation,
        }
        dilated = window | {"dilationHFactor": dilation, "dilationWFactor": dilation}
        case("CONV_2D", [image(), normal(5, 3, 2, 4), normal(5)], options("Conv2D", **dilated))
        multiplier = 1 + activation % 2
        table = options("DepthwiseConv2D", depthMultiplier=multiplier, **dilated)
        case("DEPTHWISE_CONV_2D", [image(), normal(1, 3, 3, 4 * multiplier), normal(4 * multiplier)], table)
        table = options("Conv3D", strideD=1, dilationDFactor=dilation, **dilated)
        case("CONV_3D", [image(1, 4, 7, 6, 2), normal(2, 3, 2, 2, 3), normal(3)], table)
        for pool in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
            case(pool, [image()], options("Pool2D", filterHeight=3, filterWidth=1 + dilation, **window))
    case("CONV_2D", [image(), normal(6, 3, 3, 2), normal(6)], options("Conv2D", strideH=1, strideW=1))
    case("CONV_2D", [image(), image(5, 1, 1, 4), normal(5)], options("Conv2D", strideH=2, strideW=2))
    for padding, taps, stride, size in [
        *((SAME, taps, 2, (14, 12)) for taps in (1, 2, 3, 4)),
        *[(SAME, 3, 2, (13, 11)), (SAME, 3, 1, (7, 6)), (VALID, 3, 2, (15, 13)), (VALID, 3, 2, (16, 14))],
    ]:
        table = options(
            "TransposeConv", padding=padding, strideH=stride, strideW=stride, fusedActivationFunction=taps % 2
        )
        for shape in (constant, fed):
            inputs = [shape([2, *size, 3]), normal(3, taps, taps, 4), image(), normal(3)]
            case("TRANSPOSE_CONV", inputs[: 3 + (taps > 1)], table, [np.float32])


def _products():
    for keeps, shape in [(False, (3, 8)), (False, (2, 3, 2, 4)), (True, (2, 3, 8))]:
        table = options("FullyConnected", keepNumDims=keeps, fusedActivationFunction=1)
        case("FULLY_CONNECTED", [image(*shape), normal(5, 8), normal(5)], table)
    case("FULLY_CONNECTED", [image(3, 8), image(5, 8), None], options("FullyConnected"))
    for left, right in product((False, True), repeat=2):
        case("BATCH_MATMUL", [image(2, 1, 4, 4), image(3, 4, 4)], options("BatchMatMul", adjX=left, adjY=right))


def _elementwise():
    for name in ("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "LOG_SOFTMAX", "NEG", "RELU"):
        case(name, [image()])
    for name in ("RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH", "ZEROS_LIKE"):
        case(name, [image()])
    for name in ("LOG", "RSQRT", "SQRT"):
        case(name, [positive()])
    for name in ("ADD", "SUB", "MUL", "DIV"):
        case(name, [image(), normal(4)], options(name.title(), fusedActivationFunction=3))
        case(name, [image(6, 1), image()], options(name.title(), fusedActivationFunction=1))
        case(name, [integers(3, 4), integers(4, low=1)], options(name.title(), fusedActivationFunction=1))
    for name in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"):
        case(name, [image(), image(7, 1, 4)])
        case(name, [image(), 0.75])
        case(name, [integers(5, 4), [3, -2, 4, -5]])
    case("POW", [positive(), normal(4)])
    case("ATAN2", [fed([0.0, 0.0, 1.0, -1.0, 2.0, -2.0, 0.0, 1.0]), fed([0.0, -1.0, 0.0, 0.0, -3.0, -3.0, 2.0, 4.0])])
    case("ADD_N", [image(), image(), image()])
    case("BITWISE_XOR", [integers(3, 4), integers(4)])
    case("RIGHT_SHIFT", [integers(3, 4, low=-99, high=99), [0, 1, 3, 31]])
    case("LEAKY_RELU", [image()], options("LeakyRelu", alpha=0.2))
    case("PRELU", [image(), normal(1, 1, 4)])
    for approximate in (False, True):
        case("GELU", [image()], options("Gelu", approximate=approximate))
    for beta in (1.0, 0.5):
        case("SOFTMAX", [image()], options("Softmax", beta=beta))
    case("L2_NORMALIZATION", [image()], options("L2Norm"))
    table = options("LocalResponseNormalization", radius=1, bias=1.5, alpha=0.3, beta=0.6)
    case("LOCAL_RESPONSE_NORMALIZATION", [image()], table)
    case("FAKE_QUANT", [image()], options("FakeQuant", min=-1.3, max=2.9, numBits=5))
    for source, target in [(image(), np.int32), (integers(3, 4), bool), (flags(3), np.float32), (positive(), np.uint8)]:
        case("CAST", [source], outputs=[target])
    case("DEQUANTIZE", [fed(normal(3, 4).astype(np.float16))], outputs=[np.float32])


def _logic():
    for name in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
        case(name, [fed(normal(2, 7, 6, 4).round()), normal(4).round()], outputs=[bool])
        case(name, [integers(9, 4), integers(4)], outputs=[bool])
    case("LOGICAL_AND", [flags(5, 4), flags(4)])
    case("LOGICAL_OR", [flags(5, 4), flags(4)])
    case("LOGICAL_NOT", [flags(5, 4)])
    case("SELECT", [flags(4), image(4, 4), image(4, 4)], outputs=[np.float32])
    case("SELECT_V2", [flags(4), image(), 1.5], outputs=[np.float32])
    case("SELECT_V2", [flags(4), flags(3, 4), flags(3, 1)])
    case("WHERE", [flags(5, 4)], outputs=[np.int64])


def _reductions():
    for name, axes, keeps in product(
        ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), ([1, 2], -1, [1, 1], np.int32([])), (False, True)
    ):
        case(name, [image(2, 3, 2, 4), axes], options("Reducer", keepDims=keeps))
    case("SUM", [integers(3, 4), [0, 1]], options("Reducer"))
    for name in ("REDUCE_ANY", "REDUCE_ALL"):
        case(name, [flags(9, 2), [1]], options("Reducer"))
    case("ARG_MAX", [image(), 3], options("ArgMax", outputType=schema.TensorType.INT64), [np.int64])
    case("ARG_MIN", [integers(5, 9, high=-7), [-1]], options("ArgMin", outputType=schema.TensorType.INT32))
    for exclusive, reverse in product((False, True), repeat=2):
        case("CUMSUM", [image(), 1], options("Cumsum", exclusive=exclusive, reverse=reverse))
    case("TOPK_V2", [image(), 3], outputs=[np.float32, np.int32])
    case("UNIQUE", [integers(20)], options("Unique"), [np.int32, np.int32])
    case("BUCKETIZE", [fed([-2.0, 0.0, 0.5, 1.0, 7.0])], options("Bucketize", boundaries=[0.0, 1.0, 3.0]), [np.int32])


def _resizing():
    for (corners, centres), size in product(
        [(False, False), (True, False), (False, True)], ([14, 18], [10, 4], [1, 11])
    ):
        modes = {"alignCorners": corners, "halfPixelCenters": centres}
        case("RESIZE_BILINEAR", [image(), size], options("ResizeBilinear", **modes))
        case("RESIZE_NEAREST_NEIGHBOR", [image(), size], options("ResizeNearestNeighbor", **modes))
    case("RESIZE_BILINEAR", [image(), fed([9, 5])], options("ResizeBilinear"))
    case("RESIZE_NEAREST_NEIGHBOR", [image(), fed([9, 5])], options("ResizeNearestNeighbor"))
    case("DEPTH_TO_SPACE", [image(2, 3, 2, 12)], options("DepthToSpace", blockSize=2))
    case("SPACE_TO_DEPTH", [image(2, 4, 6, 3)], options("SpaceToDepth", blockSize=2))
    case("SPACE_TO_DEPTH", [integers(2, 4, 6, 3)], options("SpaceToDepth", blockSize=2))
    case("SPACE_TO_BATCH_ND", [image(), [2, 3], [[1, 0], [2, 1]]])
    case("SPACE_TO_BATCH_ND", [image(2, 7, 3), [4], [[0, 1]]])
    case("BATCH_TO_SPACE_ND", [image(12, 3, 2, 4), [2, 3], [[1, 0], [2, 1]]])
    case("BATCH_TO_SPACE_ND", [image(4, 3, 2), [2], [[0, 1]]])


def _shapes():
    case("SHAPE", [image()], options("Shape", outType=schema.TensorType.INT32), [np.int32])
    case("RANK", [image()], outputs=[np.int32])
    case("RESHAPE", [image(), [2, -1, 8]])
    case("RESHAPE", [image(), fed([6, -1])])
    case("RESHAPE", [image()], options("Reshape", newShape=[-1, 4]))
    case("SQUEEZE", [image(1, 3, 1, 4)], options("Squeeze", squeezeDims=[-2]))
    case("EXPAND_DIMS", [image(), -1])
    for order in ([0, 3, 1, 2], [0, 2, 3, 1], [3, 2, 0, 1]):
        case("TRANSPOSE", [image(), order])
    for axis in (1, -1):
        case("CONCATENATION", [image(), image(), normal(2, 7, 6, 4)], options("Concatenation", axis=axis))
        case("PACK", [image(3, 4), image(3, 4)], options("Pack", axis=axis, valuesCount=2))
        case("UNPACK", [image(3, 2, 2)], options("Unpack", axis=axis, num=2), [np.float32] * 2)
        case("SPLIT", [axis, image(2, 4, 3, 6)], options("Split", numSplits=2), [np.float32] * 2)
        case("SPLIT_V", [image(), [1, -1, 2], axis], options("SplitV", numSplits=3), [np.float32] * 3)
        case("REVERSE_V2", [image(), [axis]])
    case("REVERSE_SEQUENCE", [image(), fed([7, 2, 0, 4])], options("ReverseSequence", seqDim=1, batchDim=3))
    case("TILE", [image(), [1, 2, 1, 3]])
    case("BROADCAST_TO", [image(3, 1), [2, 3, 5]])
    case("BROADCAST_ARGS", [fed([4, 1, 3]), fed([5, 1])])
    for margins in (constant, fed):
        case("PAD", [image(), margins([[0, 0], [1, 2], [3, 0], [0, 1]])])
        case("PADV2", [image(), margins([[1, 0], [1, 2], [3, 0], [0, 0]]), [1.5]])
        for mode, widest in product((0, 1), (1, 3)):
            case(
                "MIRROR_PAD",
                [image(), margins([[0, 0], [1, widest], [widest, 0], [0, 0]])],
                options("MirrorPad", mode=mode),
            )
    case("FILL", [fed([2, 3]), fed(1.5)], outputs=[np.float32])
    case("RANGE", [fed(9), fed(-2), fed(-3)])
    case("RANGE", [0.5, fed(4.0), 0.75])
    for axis in (0, -1):
        case("ONE_HOT", [integers(3, 4, low=-1, high=6), 5, 2.0, -1.0], options("OneHot", axis=axis), [np.float32])


def _slices():
    for given in (constant, fed):
        case("SLICE", [image(), given([0, 2, 1, 1]), given([-1, 3, -1, 2])])
        for starts, ends, steps, masks in [
            ([0, 1, -5, 0], [2, 99, -1, 4], [1, 2, 1, 1], {}),
            ([0, 5, 0, 3], [0, 0, 0, 0], [1, -2, -1, -1], {"beginMask": 0b0101, "endMask": 0b1101}),
            ([1, -1, 2], [2, 0, 5], [1, 1, 1], {"shrinkAxisMask": 0b011}),
            ([1, 0, 1], [2, 0, 3], [1, 1, 1], {"ellipsisMask": 0b010}),
            (
                [0, 0, 0, 2],
                [0, 0, 0, 3],
                [1, 1, 1, 1],
                {"ellipsisMask": 0b10, "newAxisMask": 1, "shrinkAxisMask": 0b1000},
            ),
            ([0, 0, 1], [1, 0, 4], [1, 1, 1], {"newAxisMask": 0b010}),
            ([0, 2, 1, 1], [2, 3, 2, 2], [1, 1, 1, 1], {"offset": True}),
        ]:
            # LiteRT fails on these two unless the bounds are constants.
            if given is fed and ("offset" in masks or len(masks) == 3):
                continue
            case("STRIDED_SLICE", [image(), given(starts), given(ends), steps], options("StridedSlice", **masks))


def _gathering():
    for axis, batch, shape in [
        (0, 0, (3,)),
        (-1, 0, (5,)),
        (1, 0, ()),
        (2, 0, (2, 3)),
        (1, 1, (2, 3)),
        (3, -2, (2, 3, 2)),
    ]:
        case("GATHER", [image(), integers(*shape, low=0, high=2)], options("Gather", axis=axis, batchDims=batch))
    case("GATHER_ND", [image(), integers(5, 2, low=0, high=2)])
    case("EMBEDDING_LOOKUP", [integers(5, low=0), normal(10, 3)], outputs=[np.float32])
    case("SCATTER_ND", [fed([[1], [3], [1]]), image(3, 2), [5, 2]], outputs=[np.float32])
    case("SPARSE_TO_DENSE", [fed([[0, 1], [2, 0]]), [3, 2], image(2), -1.0], options("SparseToDense"), [np.float32])
    case("DYNAMIC_UPDATE_SLICE", [image(), image(1, 3, 2, 4), fed([1, 6, -1, 0])])
    case("SEGMENT_SUM", [image(4, 3), fed([0, 0, 1, 2])])
    for name in ("MAX", "MIN", "PROD", "SUM"):
        case(f"UNSORTED_SEGMENT_{name}", [image(5, 3), fed([2, 0, -1, 2, 0]), 4])
    case("MATRIX_DIAG", [image(2, 3)])
    case("MATRIX_SET_DIAG", [image(2, 3, 4), image(2, 3)])
    corners = RANDOM.random((30, 2), np.float32)
    suppression = [fed(np.hstack([corners, corners + 0.4])), fed(RANDOM.random(30, np.float32)), 25, 0.3, 0.2]
    case("NON_MAX_SUPPRESSION_V4", suppression, outputs=[np.int32, np.int32])
    case("NON_MAX_SUPPRESSION_V5", [*suppression, 0.0], outputs=[np.int32, np.float32, np.int32])


def _spectra():
    for name, lengths in [("COMPLEX_ABS", [1, 16]), ("REAL", [4, 8]), ("IMAG", [2, 8]), ("CAST", [1, 8])]:
        spectrum, moved, result = Tensor(np.complex64), Tensor(np.complex64), Tensor()
        steps = [
            Operator("RFFT2D", [image(2, 3, 10), constant(lengths)], [spectrum]),
            Operator("RESHAPE", [spectrum, constant([2, -1])], [moved]),
            Operator(name, [moved], [result]),
        ]
        CASES.append(Graph(steps, [result]))


def state(*shape):
    return Tensor(shape=shape, fields={"isVariable": True})


def lstm_weights(*, coupled=False, peepholes=False, width=5):
    """For 4 features and 5 cells. Any other width of the output needs a projection."""
    by_gate = [[normal(*shape) / 2 for _ in range(4)] for shape in ((5, 4), (5, width), (5,), (5,))]
    if coupled:
        for arrays in by_gate:
            arrays[0] = None
    inward, recurrent, peeps, biases = by_gate
    projection = [normal(width, 5), normal(width)] if width != 5 else [None, None]
    return [*inward, *recurrent, *(peeps[:3] if peepholes else [None] * 3), *biases, *projection]


def _recurrent():
    tanh = {"fusedActivationFunction": 4}
    case("RNN", [image(2, 4), normal(5, 4), normal(5, 5), normal(5), state(2, 5)], options("RNN", **tanh))
    case("LSTM", [image(2, 4), *lstm_weights(), state(2, 5), state(2, 5)], options("LSTM", **tanh))
    for time_major in (False, True):
        shape = (6, 2, 4) if time_major else (2, 6, 4)
        table = options("SequenceRNN", timeMajor=time_major, **tanh)
        case(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            [image(*shape), normal(5, 4), normal(5, 5) / 2, normal(5), state(2, 5)],
            table,
        )
        table = options("UnidirectionalSequenceLSTM", timeMajor=time_major, cellClip=0.8, projClip=0.6, **tanh)
        for kind, norms in [({}, False), ({"coupled": True}, False), ({"peepholes": True, "width": 3}, True)]:
            inputs = [image(*shape), *lstm_weights(**kind), state(2, kind.get("width", 5)), state(2, 5)]
            case("UNIDIRECTIONAL_SEQUENCE_LSTM", [*inputs, *(normal(5) if norms else None for _ in range(4))], table)
        inputs = [image(*shape), *lstm_weights(), *lstm_weights(), *(state(2, 5) for _ in range(4)), *[None] * 9]
        table = options("BidirectionalSequenceLSTM", timeMajor=time_major, mergeOutputs=time_major, **tanh)
        case("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, table, [np.float32] * (2 - time_major))


for _family in (
    _convolutions,
    _products,
    _elementwise,
    _logic,
    _reductions,
    _resizing,
    _shapes,
    _slices,
    _gathering,
    _spectra,
    _recurrent,
):
    _family()
