"""The vector units that we generate code for."""

import ctypes
import functools
import sys
from dataclasses import dataclass, replace

from metol.errors import NotSupported

LINE_FLOATS = 16  # in one cache line
MOST_BLOCK_PIXELS = 12


@dataclass(frozen=True)
class Target:
    name: str
    lanes: int
    registers: int
    cpu: str
    features: str
    is_arm: bool = False
    # The instruction for products of 16-bit pairs, if those are faster than float32's.
    pair_product: str | None = None

    def vectors(self, channels: int) -> int:
        return -(-channels // self.lanes)

    def padded(self, channels: int) -> int:
        """Rounded up to whole vectors."""
        return self.vectors(channels) * self.lanes

    def pixel_stride(self, channels: int) -> int:
        """Floats from one pixel to the next: whole vectors, or a power of two for a few channels."""
        if channels < self.lanes:
            return 1 << (channels - 1).bit_length()
        return self.padded(channels)

    def register_block(self, channels: int) -> tuple[int, int]:
        """The pixels and vectors that a matrix product keeps in registers, with no vector wasted."""
        widths = (4, 3, 5, 2, 1) if self.registers == 32 else (2, 3, 1)
        vectors = next(width for width in widths if self.vectors(channels) % width == 0)
        accumulators = 25 if self.registers == 32 else 12
        return min(MOST_BLOCK_PIXELS, accumulators // vectors), vectors


AVX512 = Target("avx512", 16, 32, "x86-64-v4", "-prefer-256-bit")
AVX2 = Target("avx2", 8, 16, "x86-64-v3", "", pair_product="vpmaddwd")
SSE = Target("sse", 4, 16, "x86-64", "")
NEON = Target("neon", 4, 32, "generic", "+neon", is_arm=True)
NEON_DOT = replace(NEON, features="+neon,+dotprod")
AVX512_VNNI = replace(AVX512, features=f"{AVX512.features},+avx512vnni", pair_product="vpdpwssd")
AVX2_VNNI = replace(AVX2, features="+avxvnni", pair_product="vpdpwssd")

_AVX2_FEATURES = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
_AVX512_FEATURES = (*_AVX2_FEATURES, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


@functools.cache
def host_targets() -> tuple[Target, ...]:
    """Every target that this CPU can run, widest first."""
    try:
        import llvmlite.binding as llvm

        # Not `platform.machine`: on Windows for Arm that says ARM64, even in an emulated x86-64 process.
        machine = llvm.get_process_triple().partition("-")[0]
        features = llvm.get_host_cpu_features() if machine == "x86_64" else {}
    except (ImportError, OSError, RuntimeError) as error:
        raise NotSupported(f"LLVM does not load: {error}") from error
    if machine in ("arm64", "aarch64"):
        return (NEON_DOT if _has_arm_dot_products() else NEON,)
    if machine != "x86_64":
        raise NotSupported(f"there are no native kernels for {machine} processors")
    needs = {AVX512: _AVX512_FEATURES, AVX2: _AVX2_FEATURES, SSE: ()}
    widest, *others = (target for target, names in needs.items() if all(features.get(name) for name in names))
    with_vnni = {(AVX512, "avx512vnni"): AVX512_VNNI, (AVX2, "avxvnni"): AVX2_VNNI}
    return next(
        (better for (plain, name), better in with_vnni.items() if plain == widest and features.get(name)), widest
    ), *others


def host_target() -> Target:
    return host_targets()[0]


def _has_arm_dot_products() -> bool:
    """LLVM does not report them. All of Apple's processors have them."""
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)
    return sys.platform == "darwin"
