"""The tasks that restore a photo, and the kinds of model that serve them."""

from typing import Literal

Task = Literal["denoise", "upscale"]


def model_task(task: Task, *, raw: bool) -> str:
    """The task that a model's manifest must name to do this for a raw, or for a developed photo."""
    return "rawdenoise" if task == "denoise" and raw else task
