"""The chart of docs/performance.md."""

import matplotlib.pyplot as plt
import numpy as np

COLOURS = ("#d1495b", "#30638e", "#7fb7be", "#a5c882", "#edae49", "#9a8c98")


def draw(ratios, path):
    """`ratios` gives each network's times on each runtime, in any unit."""
    figure, axes = plt.subplots(figsize=(10, 3.6), layout="constrained")
    runtimes = list(next(iter(ratios.values())))
    for index, (runtime, colour) in enumerate(zip(runtimes, COLOURS, strict=True)):
        speeds = [times["ONNX Runtime"] / times[runtime] for times in ratios.values()]
        axes.bar(np.arange(len(ratios)) + (index - 2.5) * 0.14, speeds, 0.13, label=runtime, color=colour)
    axes.set_xticks(range(len(ratios)), list(ratios))
    axes.set_ylabel("Speed on one tile (ONNX Runtime = 1)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(ncols=len(runtimes), frameon=False, loc="outside upper center")
    figure.savefig(path, dpi=110)
