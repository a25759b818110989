"""TFLite_Detection_PostProcess: decodes an SSD's boxes against their anchors and suppresses overlapping ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metol.graph.operators import TFLITE_DOMAIN, Attributes, CustomOperator, TensorType
from metol.graph.values import Array

_MAX_ROWS = 1_000_000


class Detection(NamedTuple):
    """The options, under the names that files give them."""

    max_detections: int
    max_classes_per_detection: int
    num_classes: int
    nms_score_threshold: float
    nms_iou_threshold: float
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool = False

    @property
    def rows(self) -> int:
        return self.max_detections * self.max_classes_per_detection

    @property
    def scales(self) -> Array:
        return np.array([self.y_scale, self.x_scale, self.h_scale, self.w_scale], np.float32)


def read_detection(attributes: Attributes) -> Detection:
    if missing := [name for name in Detection._fields if name not in {**Detection._field_defaults, **attributes}]:
        raise ValueError(f"its options lack {', '.join(missing)}")
    # Names that start with an underscore are the converter's notes to itself.
    if unknown := [name for name in attributes if name not in Detection._fields and not name.startswith("_")]:
        raise ValueError(f"its options {', '.join(unknown)} are not supported")
    kinds = Detection.__annotations__
    return Detection(**{name: kinds[name](value) for name, value in attributes.items() if name in kinds})


def _validate(inputs: Sequence[TensorType], attributes: Attributes) -> None:
    options = read_detection(attributes)
    counts = (options.max_detections, options.max_classes_per_detection, options.num_classes)
    if min(*counts, options.detections_per_class) < 1 or options.rows > _MAX_ROWS:
        raise ValueError(f"its counts must be positive, and give at most {_MAX_ROWS:,} detections")
    if len(inputs) != 3 or any(
        shape and len(shape) != rank for (_, shape), rank in zip(inputs, (3, 3, 2), strict=True)
    ):
        raise ValueError("it takes boxes [1, anchors, 4], scores [1, anchors, classes] and anchors [anchors, 4]")
    scored = inputs[1].shape and inputs[1].shape[2]
    if scored and scored not in (options.num_classes, options.num_classes + 1):
        raise ValueError(f"it has {options.num_classes} classes, but {scored} scores for each box")


def _infer(inputs: Sequence[TensorType], attributes: Attributes) -> list[TensorType]:
    rows = read_detection(attributes).rows
    return [TensorType(np.float32, shape) for shape in ((1, rows, 4), (1, rows), (1, rows), (1,))]


def _suppress(boxes: Array, scores: Array, limit: int, options: Detection) -> Array:
    order = np.argsort(-scores, kind="stable")
    waiting = order[scores[order] >= np.float32(options.nms_score_threshold)]
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    kept: list[int] = []
    while len(waiting) and len(kept) < limit:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[waiting, 2:]) - np.maximum(boxes[best, :2], boxes[waiting, :2])
        shared = np.prod(np.maximum(sides, 0), axis=1)
        waiting = waiting[shared <= options.nms_iou_threshold * (areas[best] + areas[waiting] - shared)]
    return np.array(kept, np.int64)


def _compute(inputs: Sequence[Array], attributes: Attributes) -> list[Array]:
    options = read_detection(attributes)
    offsets, scores, anchors = inputs[0][0, :, :4] / options.scales, inputs[1][0, :, -options.num_classes :], inputs[2]
    centres = offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]
    halves = np.exp(offsets[:, 2:]) * anchors[:, 2:] / 2
    boxes = np.concatenate([centres - halves, centres + halves], axis=1)
    if options.use_regular_nms:
        by_class = [_suppress(boxes, column, options.detections_per_class, options) for column in scores.T]
        chosen = np.concatenate(by_class)
        classes = np.repeat(np.arange(len(by_class)), [len(kept) for kept in by_class])
        best = np.argsort(-scores[chosen, classes], kind="stable")[: options.max_detections]
        chosen, classes, count = chosen[best], classes[best], len(best)
    else:
        kept = _suppress(boxes, scores.max(axis=1), options.max_detections, options)
        ranked = np.argsort(-scores[kept], axis=1, kind="stable")[:, : options.max_classes_per_detection]
        chosen, classes, count = np.repeat(kept, ranked.shape[1]), ranked.ravel(), len(kept)
    results = [np.zeros(shape, np.float32) for shape in ((1, options.rows, 4), (1, options.rows), (1, options.rows))]
    for result, found in zip(results, (boxes[chosen], classes, scores[chosen, classes]), strict=True):
        result[0, : len(found)] = found
    return [*results, np.array([count], np.float32)]


POST_PROCESS = CustomOperator(TFLITE_DOMAIN, "TFLite_Detection_PostProcess", _compute, infer=_infer, validate=_validate)
