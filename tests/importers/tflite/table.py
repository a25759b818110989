"""Prints the table of supported operators that the documentation holds."""

import sys
from collections import defaultdict

from metol.importers.tflite.builtins import LOWERINGS


def operator_table() -> str:
    families = defaultdict(list)
    for name, lowering in sorted(LOWERINGS.items()):
        families[str(sys.modules[lowering.__module__].__doc__).partition(".")[0]].append(name)
    rows = [f"| {family} | {', '.join(names)} |" for family, names in sorted(families.items())]
    return "\n".join([f"| Family | Builtins ({len(LOWERINGS)}) |", "|---|---|", *rows])


if __name__ == "__main__":
    print(operator_table())
