"""Arm code can be compiled anywhere. `test_kernels.py` runs it on Arm."""

import llvmlite.binding as llvm
import numpy as np
import pytest

from metol.cpu.codegen import jit
from metol.cpu.target import NEON, NEON_DOT
from tests.cpu.quantised.checks import compiled, name_of
from tests.cpu.quantised.random_graphs import random_graph

# The bits that name an instruction, and their values.
SDOT, SMLAL = (0xFFE0FC00, 0x4E809400), (0xBFC0F400, 0x0F402000)


@pytest.mark.parametrize(
    ("target", "instruction"), [(NEON, SMLAL), (NEON_DOT, SDOT)], ids=map(name_of, (NEON, NEON_DOT))
)
def test_every_kind_of_kernel_compiles_and_multiplies_integers(target, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    kernels = [step.kernel for seed in range(30) for step in compiled(*random_graph(seed)[:2], target).steps]
    kinds = {type(each).__name__: each for each in kernels if not each.sources or each.sources[0].type != "float32"}
    codes = {
        name: jit.object_code(kernel.source_code("kernel"), target, "aarch64-unknown-linux-gnu")
        for name, kernel in kinds.items()
    }
    assert len(codes) == 6
    assert (np.frombuffer(codes["Product8"], np.uint32) & instruction[0] == instruction[1]).any()
