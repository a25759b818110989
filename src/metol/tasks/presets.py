"""`Preset`: the choices that the page and the command have in common. Each key is the name of a command's option."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from metol.errors import SettingsError, UsageError
from metol.store.manifest import is_valid_id, quoted
from metol.store.presets import presets_file, read_presets, stored_name
from metol.tasks.registry import command_tasks
from metol.tasks.spec import Option, TaskOptions, TaskSpec

FORMATS = ("tiff", "png", "jpeg", "webp", "same")
_FORMATS_WITH_QUALITY = ("jpeg", "webp", "same")
_WHOLE_NUMBERS = {"quality": (1, 100), "min_iso": (0, 10**9), "min_rating": (-1, 5)}


def steps_of(task: TaskSpec) -> list[TaskSpec]:
    """The task, and any that may run ahead of it."""
    return [task, task.follows] if task.follows else [task]


def preset_keys(task: TaskSpec) -> list[str]:
    """No option among these can name a file."""
    switches = ["prefer_raw", *(step.name for step in steps_of(task)[1:])]
    return [*(name for step in steps_of(task) for name in step.controls), *switches, "format", *_WHOLE_NUMBERS]


@dataclass(frozen=True)
class Preset:
    task: TaskSpec
    values: Mapping[str, Any]
    """Only those that differ from their defaults."""
    models: Mapping[str, str]
    """Ids, by model task. The active model serves a task that is not named."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From `task`, `models` and options. What the task does not take is left out, and a wrong value is refused."""
        name, models = given.get("task"), given.get("models", {})
        if not isinstance(name, str) or name not in command_tasks():
            raise UsageError(f"task: there is no {name}")
        if not (isinstance(models, dict) and all(isinstance(id, str) and is_valid_id(id) for id in models.values())):
            raise UsageError("models must be the ids of installed models, and not paths")
        task = command_tasks()[name]
        steps = [step for step in steps_of(task) if step is task or given.get(step.name)]
        values = {key: given[key] for key in preset_keys(task) if given.get(key) is not None}
        for step in steps_of(task):
            for key, option in step.controls.items():
                if key in values and (value := _typed(key, values.pop(key), option)) != option.default:
                    values |= {key: value} if step in steps else {}
        _check_shared(values, task)
        if values.get("format") not in _FORMATS_WITH_QUALITY:
            values.pop("quality", None)
        needed = {step.for_source(raw).name for step in steps for raw in (False, True)}
        if values.get("format") == FORMATS[0] and not task.map_bits:
            del values["format"]
        kept = {key: values[key] for key in preset_keys(task) if values.get(key, False) is not False}
        preset = cls(task, kept, {key: id for key, id in models.items() if key in needed})
        for step in steps:
            preset.options(step)
        return preset

    @classmethod
    def named(cls, name: str) -> Self:
        stored = read_presets()[name := stored_name(name)]
        try:
            preset = cls.of(stored)
            if strays := sorted(stored.keys() - {"task", "models", *preset_keys(preset.task)}):
                raise UsageError(f"a preset for {preset.task.name} cannot hold {quoted(strays[0])}")
        except UsageError as error:
            raise SettingsError(f"{presets_file()}: {quoted(name)}: {error}") from None
        return preset

    @property
    def steps(self) -> list[TaskSpec]:
        """The tasks that run, in their order."""
        follows = self.task.follows
        return [follows, self.task] if follows and self.values.get(follows.name) else [self.task]

    def options(self, step: TaskSpec) -> TaskOptions:
        return step.options(**{key: self.values[key] for key in step.controls if key in self.values})

    def as_dict(self) -> dict[str, Any]:
        return {"task": self.task.name, **self.values} | ({"models": dict(self.models)} if self.models else {})


def _typed(key: str, value: object, option: Option) -> object:
    """A number may come as text, as in an address."""
    if not (option.most or option.choices):
        return str(value).strip() or None
    try:
        number = float(str(value))
    except ValueError:
        raise UsageError(f"{key}: must be a number") from None
    return int(number) if number.is_integer() else number


def _check_shared(values: Mapping[str, Any], task: TaskSpec) -> None:
    if values.get("format", FORMATS[0]) not in FORMATS:
        raise UsageError(f"format must be one of {', '.join(FORMATS)}, not {quoted(values['format'])}")
    for key, (least, most) in _WHOLE_NUMBERS.items():
        if key in values and not (type(values[key]) is int and least <= values[key] <= most):
            raise UsageError(f"{key} must be a whole number from {least} to {most}, not {quoted(values[key])}")
    for key in ("prefer_raw", *(step.name for step in steps_of(task)[1:])):
        if not isinstance(values.get(key, False), bool):
            raise UsageError(f"{key} must be true or false, not {quoted(values[key])}")
