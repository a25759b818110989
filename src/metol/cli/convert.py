"""`metol convert`."""

from pathlib import Path

import click


@click.command()
@click.argument("source", metavar="IN.tflite", type=click.Path(path_type=Path))
@click.argument("target", metavar="OUT.onnx", type=click.Path(path_type=Path))
@click.option("--signature", metavar="KEY", help="Convert this signature, under its own input and output names.")
def command(source: Path, target: Path, signature: str | None) -> None:
    """Convert a TFLite model to standard ONNX.

    Its inputs and outputs keep their names, layout and types.

    \b
    Example:
      metol convert face_detection.tflite face_detection.onnx
    """
    from metol.store.settings import load_settings

    load_settings().require_enabled()
    from metol.importers.conversion import convert

    convert(source, target, signature)
    click.echo(target)
