"""What users may rely on. `python -m tests.test_public_surface` prints it as it is now."""

import inspect
import re
import shlex
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import metol
from metol.batch.request import Request
from metol.cli.app import main

PINNED = Path(__file__).with_name("public_surface.txt")
# Users get these from us and never make one, so their constructors may change.
ONLY_RETURNED = ("BatchProgress", "BatchReport", "Outcome", "Partition", "Profile", "Selection", "Step", "Timing")
PROTOCOLS = ("__call__", "__enter__", "__getitem__", "__iter__", "__len__")


def commands(command=main, path="metol"):
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def parameter_lines(path, function):
    """A line each, so that a new parameter adds one and changes none. Types print differently in each Python."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, parameter in enumerate(parameters, start=1):
        is_positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        text = re.sub(r"=<.*>", "=...", str(parameter.replace(annotation=parameter.empty)))
        if not parameter.name.startswith("_"):
            yield f"{path}({text})" + (f" at {position}" if is_positional else "")


def member_lines(path, owner):
    ours = [base for base in owner.__mro__ if base.__module__.startswith("metol.")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    names.update(name for base in ours for name in re.findall(r"\bself\.(\w+)", inspect.getsource(base)))
    for name in sorted(name for name in names if not name.startswith("_") or name in PROTOCOLS):
        is_method = inspect.isroutine(member := getattr(owner, name, None)) and callable(member)
        yield f"{path}.{name}" + ("()" if is_method else "")
        if is_method:
            yield from parameter_lines(f"{path}.{name}", member)
    is_constructed = any("__init__" in vars(base) for base in ours) or issubclass(owner, tuple)
    if is_constructed and owner.__name__ not in ONLY_RETURNED:
        yield from parameter_lines(path, owner)
    bases = [base for base in owner.__mro__[1:] if base.__name__ in metol.__all__ or base in (ValueError, tuple)]
    yield from (f"{path} derives from {base.__name__}" for base in bases)


def option_lines(path, command):
    arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
    for position, argument in enumerate(arguments, start=1):
        text = argument.name.upper() + ("..." if argument.nargs == -1 else "")
        yield f"{path} {text if argument.required else f'[{text}]'} at {position}"
    for option in (parameter for parameter in command.params if isinstance(parameter, click.Option)):
        takes = "" if option.is_flag else " VALUE" + ("..." if option.multiple else "")
        for name in (*option.opts, *option.secondary_opts):
            yield f"{path} {name}{takes}" + (" required" if option.required else "")
        yield from (f"{path} {option.opts[-1]}={choice}" for choice in getattr(option.type, "choices", ()))
        if type(option.default) in (int, float, str):
            yield f"{path} {option.opts[-1]} defaults to {option.default}"


def surface():
    yield "metol.__version__"
    for name in sorted(metol.__all__):
        value, path = getattr(metol, name), f"metol.{name}"
        yield path
        yield from member_lines(path, value) if inspect.isclass(value) else parameter_lines(path, value)
    # `denoise_files` and `upscale_files` take these as **options.
    yield from parameter_lines("metol.*_files", Request)
    for path, command in commands():
        yield path
        yield from option_lines(path, command)


def test_the_surface_is_the_pinned_one():
    pinned, present = set(PINNED.read_text(encoding="utf-8").splitlines()), set(surface())
    assert not sorted(pinned - present), "these were promised, and must keep working"
    assert not sorted(present - pinned), f"these are public now: add them to {PINNED.name}, or make them private"


@pytest.mark.parametrize("path", [path for path, command in commands() if not command.hidden])
def test_help_has_an_example_of_its_own_command(path):
    result = CliRunner().invoke(main, [*path.split()[1:], "--help"], prog_name="metol")
    assert result.exit_code == 0
    examples = re.findall(rf"{path}\b[^)\n]*", result.output.partition("Example")[2])
    assert examples
    for example in examples:
        words = shlex.split(re.split(r"  +|[|>]", example)[0])
        known = {"--help"}
        for other, command in commands():
            if words[: len(other.split())] == other.split():
                known.update(name for option in command.params for name in (*option.opts, *option.secondary_opts))
        assert {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)} <= known, example


def test_version():
    assert CliRunner().invoke(main, ["--version"]).output == f"metol, version {metol.__version__}\n"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_a_completion_script(shell):
    result = CliRunner().invoke(main, prog_name="metol", env={"_METOL_COMPLETE": f"{shell}_source"})
    assert result.exit_code == 0 and f"_METOL_COMPLETE={shell}_complete" in result.output


def completions(line):
    words = {"_METOL_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    return CliRunner().invoke(main, prog_name="metol", env=words).output.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("metol den", "plain,denoise"),
        ("metol models ins", "plain,install"),
        ("metol denoise a.jpg --stre", "plain,--strength"),
        ("metol denoise a.jpg --format j", "plain,jpeg"),
        ("metol denoise a.jpg --provider nat", "plain,native"),
        ("metol denoise a.jpg --model net", "file,net"),
        ("metol models convert net", "file,net"),
        ("metol denoise pho", "file,pho"),
        ("metol upscale a.jpg -o res", "file,res"),
        ("metol mask pho", "file,pho"),
        ("metol inspect net", "file,net"),
        ("metol convert net", "file,net"),
        ("metol models install net", "file,net"),
        ("metol models pack net", "file,net"),
    ],
)
def test_completion(line, expected):
    assert completions(line) == [expected]


if __name__ == "__main__":
    print(*surface(), sep="\n")
