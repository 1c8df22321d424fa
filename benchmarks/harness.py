"""What every benchmark does first: run on the kernels that its libraries would pick themselves, and name them."""

import os
import sys

# Each makes a library use other instructions or block sizes than it would, which may slow one side of a comparison.
OVERRIDES = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "OPENBLAS_BLOCK_FACTOR",
    "GOTO_BLOCK_FACTOR",
    "BLIS_ARCH_TYPE",
    "MKL_CBWR",
    "MKL_DEBUG_CPU_TYPE",
    "MKL_ENABLE_INSTRUCTIONS",
    "NPY_DISABLE_CPU_FEATURES",
    "NPY_ENABLE_CPU_FEATURES",
    "NUMBA_CPU_NAME",
    "NUMBA_CPU_FEATURES",
    "NUMBA_ENABLE_AVX",
    "ATEN_CPU_CAPABILITY",
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
)


def start() -> None:
    """Clear the overrides and print the BLAS in use, both on stderr. Call it before anything else is done."""
    if found := [name for name in OVERRIDES if name in os.environ]:
        print(f"Cleared {', '.join(found)}", file=sys.stderr, flush=True)
        # They are read when a library loads, which the benchmark's imports have done already. So start again.
        clean = {name: value for name, value in os.environ.items() if name not in found}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], clean)
    print(f"BLAS: {blas()}", file=sys.stderr, flush=True)


def blas() -> str:
    """Each BLAS library that is loaded, with the kernel that it chose for this processor."""
    import numpy as np

    try:
        from threadpoolctl import threadpool_info
    except ImportError:
        built = np.show_config("dicts")["Build Dependencies"]["blas"]
        return f"{built['name']} {built.get('version', '')} (install threadpoolctl to see its kernel)"
    libraries = [each for each in threadpool_info() if each["user_api"] == "blas"]
    names = (f"{each['internal_api']} {each['version']}, kernel {each.get('architecture', '?')}" for each in libraries)
    return "; ".join(sorted(names)) or "not one that threadpoolctl knows"
