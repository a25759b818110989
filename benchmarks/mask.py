"""Quality, speed and memory of masks with SAM 2.1: `python -m benchmarks.mask`. It installs the model for itself."""

import argparse
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import distance_transform_edt

import metol
from benchmarks.composites import composite
from benchmarks.measure import DATA, interleaved, metol_command, run_measured
from metol.tasks.mask.sam2.sizes import SIZES
from tests.store.calls import install_model

MODEL = "mask-object-sam21-small"
LARGE_PHOTO = "images/camera/Sony_A6400_DSC00007.JPG"
PREVIEW_SIDE = 1024
COMPOSITES = [("hair", 296007), ("hair", 219090), ("veil", 14037), ("veil", 197017), ("twig", 182053), ("twig", 126007)]


def reference_model(model_id=MODEL):
    from transformers import Sam2Model

    return Sam2Model.from_pretrained(SIZES[model_id].repository, revision=SIZES[model_id].revision).eval()


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


def grabcut_scores(masker, data=DATA):
    """For each photo, the IoU after one click at the true mask's deepest point, and after its box."""
    scores = {}
    for photo in sorted((data / "images/grabcut").glob("*.jpg")):
        truth = np.asarray(Image.open(photo.with_name(f"{photo.stem}-truth.png"))) > 127
        # The frame counts as an edge.
        depth = distance_transform_edt(np.pad(truth, 1))[1:-1, 1:-1]
        y, x = np.unravel_index(depth.argmax(), depth.shape)
        rows, columns = np.nonzero(truth)
        selection = masker.open(photo)
        selection.add([(x, y)])
        click = overlap(selection.mask() > 0.5, truth)
        selection.reset()
        selection.add(box=(columns.min(), rows.min(), columns.max(), rows.max()))
        scores[photo.stem] = click, overlap(selection.mask() > 0.5, truth)
    return scores


def quality(package, folder):
    with metol.Masker() as masker:
        scores = grabcut_scores(masker)
    print("| GrabCut photo | IoU, one click | IoU, box |\n|---|---|---|")
    for name, (click, box) in {**scores, "mean": np.mean(list(scores.values()), axis=0)}.items():
        print(f"| {name} | {click:.3f} | {box:.3f} |")


def subject_scores(masker, folder):
    """For each photo, the IoU of the subject that is found with no click."""
    scores = {}
    for photo in sorted(folder.glob("*.jpg")):
        truth = np.asarray(Image.open(photo.with_name(f"{photo.stem}-truth.png"))) > 127
        selection = masker.open(photo)
        selection.find_subject()
        scores[photo.stem] = overlap(selection.mask() > 0.5, truth)
    return scores


def subject(package, folder):
    with metol.Masker() as masker:
        sets = {name: subject_scores(masker, DATA / "images" / name) for name in ("grabcut-more", "grabcut")}
    print("| Photos | Mean IoU of `--subject` | Each |\n|---|---|---|")
    for name, scores in (sets | {"both": sets["grabcut"] | sets["grabcut-more"]}).items():
        each = ", ".join(f"{photo} {score:.2f}" for photo, score in scores.items() if name in sets)
        print(f"| {name} | {np.mean(list(scores.values())):.3f} | {each} |")


def hair(package, folder):
    """The settings were chosen on other backgrounds and seeds."""
    print("| Composite | Error, smooth | Error, hair | Ratio |\n|---|---|---|---|")
    with metol.Masker() as masker:
        for seed, (kind, background) in enumerate(COMPOSITES, start=100):
            made = composite(kind, Image.open(DATA / f"images/cbsd68/{background}.png"), seed)
            selection = masker.open(made.pixels)
            # A box alone may select the veil without its wearer.
            selection.add([] if kind == "twig" else [(600, 400)], box=made.box)
            smooth, matted = (made.error(selection.mask(edges=edges)) for edges in ("smooth", "hair"))
            print(f"| {kind} over {background} | {smooth:.3f} | {matted:.3f} | {matted / smooth:.2f} |")


def export_encoder(path, image):
    import torch

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = reference_model()

        def forward(self, image):
            return tuple(self.model.get_image_embeddings(image))

    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        example = (torch.from_numpy(image),)
        torch.onnx.export(Encoder().eval(), example, path, input_names=["image"], opset_version=20, dynamo=False)


def speed(package, folder):
    import onnxruntime

    feeds = {"image": np.random.default_rng(0).standard_normal((1, 3, 1024, 1024), np.float32)}
    exported = folder / "exported.onnx"
    if not exported.exists():
        export_encoder(exported, feeds["image"])
    bare = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    with metol.Session(package.graph("encoder"), provider="cpu") as ours:
        encoders = {"exported": lambda: bare.run(None, feeds), "ours": lambda: ours.run(feeds)}
        seconds = interleaved(encoders, rounds=3)
    with metol.Masker(provider="cpu") as masker:
        selection = masker.open(DATA / LARGE_PHOTO)
        selection.add([(3400, 2400)])

        def click():
            selection.add([(4400, 2400)])
            selection.mask(PREVIEW_SIDE)
            selection.undo()

        seconds |= interleaved({"click": click}, rounds=15)
    print("| Step | Seconds | Share of our encoder's time |\n|---|---|---|")
    titles = {
        "exported": "PyTorch's export of the encoder, on bare ONNX Runtime",
        "ours": "Our encoder, on the provider `cpu`",
        "click": f"A further click, with its mask at {PREVIEW_SIDE} pixels",
    }
    for name, title in titles.items():
        print(f"| {title} | {seconds[name]:.3f} | {seconds[name] / seconds['ours']:.3f} |")


def memory(package, folder):
    command = metol_command("mask", DATA / LARGE_PHOTO, "--point", "3400,2400", "-o", folder / "masks")
    extras = ["--feather", "20", "--cutout", folder / "cutout.png", "--overlay", folder / "overlay.jpg"]
    runs = {"Mask": [], "Again, from the cache": [], "From the cache, feathered, with cut-out and overlay": extras}
    runs["From the cache, `--edges hair`"] = ["--edges", "hair"]
    runs["The same, with a cut-out"] = ["--edges", "hair", "--cutout", folder / "hair.png"]
    print("| `metol mask` on 24 MP | Seconds | Peak MB |\n|---|---|---|")
    for title, options in runs.items():
        seconds, peak = run_measured(command + options)
        print(f"| {title} | {seconds:.1f} | {peak / 1e6:.0f} |")


def main():
    # Memory comes first, while the cache is still empty.
    parts = {part.__name__: part for part in (memory, speed, quality, subject, hair)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    names = parser.parse_args().parts or parts
    with tempfile.TemporaryDirectory() as folder:
        os.environ["METOL_HOME"] = folder
        package = install_model(MODEL)
        for name in names:
            parts[name](package, Path(folder))
            print(flush=True)


if __name__ == "__main__":
    main()
