"""Compiles kernels to machine code, caches it on disk, and loads it."""

import functools
import hashlib
import os
import threading
from collections.abc import Callable
from typing import Any

from metol.base import cache
from metol.cpu.kernels.kernel import Kernel
from metol.cpu.target import Target
from metol.errors import NotSupported

# The code that decides a kernel's machine code.
SOURCE_FOLDERS = ("cpu", "program")

_lock = threading.Lock()
_addresses: dict[object, int] = {}

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compilation would wait for ever.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def kernel_address(kernel: Kernel) -> int:
    return function_address(kernel, kernel.target, lambda name: kernel_source(name, kernel))


def dispatcher_address(target: Target) -> int:
    def source(name: str) -> str:
        from metol.cpu.codegen.dispatcher import dispatcher_source

        return dispatcher_source(name, target)

    return function_address(target, target, source)


def kernel_source(name: str, kernel: Kernel) -> str:
    from metol.cpu.codegen.call import Call

    call = Call(name, kernel)
    kernel.emit(call)
    return call.finish()


def object_code(source: str, target: Target, triple: str | None = None) -> bytes:
    llvm = _llvm()
    machine = _machine(target, triple or llvm.get_process_triple())
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The code is already vectorised and unrolled. The standard pipeline would take longer, to no gain.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)))
    return bytes(machine.emit_object(module))


def function_address(description: object, target: Target, source: Callable[[str], str]) -> int:
    """`source` gives LLVM's text for a function of the given name. The description's `repr` keys the cache."""
    with _lock:
        if description not in _addresses:
            key = f"{_generator_version()} {description!r}"
            name = "metol_" + hashlib.sha256(key.encode()).hexdigest()[:24]
            engine = _engine()
            stored = cache.load("kernels", key)
            code = object_code(source(name), target) if stored is None else bytes(stored)
            if stored is None:
                cache.store("kernels", key, code, limit_bytes=64 << 20)
            engine.add_object_file(_llvm().ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[description] = engine.get_function_address(name)
        return _addresses[description]


@functools.cache
def _generator_version() -> str:
    llvm = _llvm()
    return f"{cache.source_digest(*SOURCE_FOLDERS)} {llvm.llvm_version_info} {llvm.get_process_triple()}"


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    return llvm


@functools.cache
def _machine(target: Target, triple: str) -> Any:
    family = _llvm().Target.from_triple(triple)
    return family.create_target_machine(cpu=target.cpu, features=target.features, opt=2, jit=True)


@functools.cache
def _engine() -> Any:
    llvm = _llvm()
    try:
        llvm.check_jit_execution()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    except (OSError, RuntimeError) as error:
        raise NotSupported(f"this system does not let generated code run: {error}") from error
    return engine
