"""From what the user typed after `--model`, or left out, to a package that is fit for the task."""

import os
from pathlib import Path

from metol.errors import ModelError
from metol.store.catalogue import CATALOGUE, default_id, is_outdated
from metol.store.discovery import expand_home, find_model, scan_models
from metol.store.manifest import ANY_TASK, is_valid_id
from metol.store.package import Package, open_path
from metol.store.settings import Settings, load_settings, settings_file


class ModelNotInstalled(ModelError):
    """A catalogue model is needed, and `install_model(error.model_id)` would get it."""

    def __init__(self, model_id: str) -> None:
        super().__init__(model_id)
        self.model_id = model_id

    def __str__(self) -> str:
        return f"{self.model_id} is not installed; run `metol models install {self.model_id}`"


def resolve_model(model: str | os.PathLike[str] | None, task: str) -> Package:
    """Take an id, a `.dtmodel`, a model folder, a bare graph file, or None for the task's active model."""
    settings = load_settings()
    settings.require_enabled()
    package = _active_package(task, settings) if model is None else locate_model(model, settings, task)
    require_usable(package, task)
    return package


def locate_model(model: str | os.PathLike[str], settings: Settings, task: str = ANY_TASK) -> Package:
    """An installed id comes before a file of the same name, which `./name` still reaches."""
    may_be_id = isinstance(model, str) and is_valid_id(model)
    if may_be_id and (found := find_model(str(model), settings)):
        return found.package
    path = expand_home(model)
    if model != "" and os.path.exists(path):  # noqa: PTH110
        return open_path(path, task)
    if may_be_id and (model in CATALOGUE or not Path(model).suffix):
        raise not_installed(str(model), settings)
    raise ModelError(f"{os.fspath(model) or repr('')}: no such model file or folder")


def active_id(task: str, settings: Settings) -> str | None:
    """The user's choice; else the task's default if it is there; else any installed model for the task."""
    if chosen := settings.active.get(task):
        return chosen
    default = default_id(task)
    if default and find_model(default, settings):
        return default
    installed = scan_models(settings).models
    return next((name for name, found in installed.items() if found.package.manifest.task == task), default)


def require_usable(package: Package, task: str) -> None:
    manifest = package.manifest
    if manifest.task not in (task, ANY_TASK):
        raise ModelError(f"{package.label} is a model for {manifest.task}, not for {task}")
    if manifest.backend != "onnx":
        raise ModelError(f'{package.label}: backend "{manifest.backend}" is not supported, only "onnx"')
    if package.form != "bare" and is_outdated(manifest):
        minimum = CATALOGUE[manifest.id].minimum_version
        raise ModelError(
            f"{package.label} is version {manifest.version}, but {minimum} or later is needed; {_remedy(package)}"
        )


def not_installed(model_id: str, settings: Settings) -> ModelError:
    if model_id in CATALOGUE and not CATALOGUE[model_id].is_built_in:
        return ModelNotInstalled(model_id)
    import difflib

    known = {*CATALOGUE, *scan_models(settings).models} - {model_id}
    close = difflib.get_close_matches(model_id, known, n=1, cutoff=0.8)
    advice = f"did you mean {close[0]}?" if close else "see `metol models list`"
    return ModelError(f"{model_id}: no such model; {advice}")


def _active_package(task: str, settings: Settings) -> Package:
    model_id = active_id(task, settings)
    if model_id is None:
        raise ModelError(f"no model for {task} is installed; get one with `metol models install`")
    if found := find_model(model_id, settings):
        return found.package
    if task in settings.active and model_id not in CATALOGUE:
        raise ModelError(
            f"{settings_file()}: active.{task} is {model_id}, which is not installed; "
            f"run `metol config unset active.{task}`"
        )
    raise not_installed(model_id, settings)


def _remedy(package: Package) -> str:
    model_id = package.manifest.id
    found = find_model(model_id, load_settings())
    install = f"run `metol models install {model_id}`"
    if found is None or found.package.path != package.path:
        return f"{install} and use that id"
    # A copy in the user's own paths would go on hiding the new one.
    return f"move {package.path} away and {install}" if found.place == "user" else install
