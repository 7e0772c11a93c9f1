"""Triton bodies with no GPU: run in the interpreter, or taken by Triton's own dispatch as far as a cubin."""

import ast
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from packaging.version import Version

# Triton reads this once, on import, so the interpreted tests run in a process of their own.
INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
natively = pytest.mark.skipif(INTERPRETING, reason="needs Triton's compiler")


def _patch_each_module_once_a_launch():
    """The interpreter patches all of `tl` anew at each call of a device function: most of its time."""
    import triton.language as tl
    from triton.runtime import interpreter

    patch, patched = interpreter._patch_lang, set()

    def once(function):
        if tl.core.is_builtin(tl.load):
            patched.clear()
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch(function)

    interpreter._patch_lang = once


def _poison_undefined_lanes():
    """A masked load with no `other` leaves anything in its lanes on a GPU, but zeros in the interpreter."""
    from triton.runtime import interpreter

    load = interpreter.InterpreterBuilder.create_masked_load

    def poisoned(builder, pointers, mask, other, *rest):
        lanes = load(builder, pointers, mask, other, *rest)
        if other is None:
            junk = np.array(np.nan if lanes.data.dtype.kind == "f" else -1).astype(lanes.data.dtype)
            lanes.data = np.where(mask.data, lanes.data, junk)
        return lanes

    interpreter.InterpreterBuilder.create_masked_load = poisoned


if INTERPRETING:
    _patch_each_module_once_a_launch()
    _poison_undefined_lanes()


def assert_pass_interpreted(tests):
    triton = pytest.importorskip("triton")
    if Version(triton.__version__) < Version("3.7") and Version(np.__version__) >= Version("2.4"):
        pytest.skip("this Triton's interpreter cannot run a loop under this NumPy")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tests]
    environment = os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    root = Path(__file__).parents[2]
    done = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def refuse_dropped_variables(patch):
    """Triton's compiler, unlike its interpreter, drops a loop's `old = new` if the two began as one value."""
    from triton.compiler.code_generator import CodeGenerator

    find_carries = CodeGenerator._find_carries

    def checked(self, loop, before, *arguments, **options):
        carries = find_carries(self, loop, before, *arguments, **options)
        targets = [x for line in loop.body if isinstance(line, ast.Assign) for x in ast.walk(line.targets[0])]
        dropped = {x.id for x in targets if isinstance(x, ast.Name) and x.id in before} - {*carries[0]}
        assert not dropped, f"a loop assigns {dropped} to no effect"
        return carries

    patch.setattr(CodeGenerator, "_find_carries", checked)


def compiled_for_sm_90(call, monkeypatch, cache):
    """The kernels that `call` would launch. One that is not compiled anew is the same object again."""
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: "sm_90",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    kernels, run = [], triton.JITFunction.run

    def compile_only(*arguments, **options):
        kernels.append(run(*arguments, **options | {"warmup": True}))

    with monkeypatch.context() as patch:
        refuse_dropped_variables(patch)
        patch.setenv("TRITON_CACHE_DIR", str(cache))
        patch.setattr(triton.runtime.driver, "_active", driver)
        patch.setattr(triton.JITFunction, "run", compile_only)
        call()
    assert kernels
    for kernel in kernels:
        assert kernel.asm["cubin"]
        assert "atom." not in kernel.asm["ptx"], "atomics would make results differ from run to run"
        assert kernel.metadata.shared <= 99 * 1024, "more shared memory than a consumer card has"
    return kernels
