"""Makes the allocators keep what a pass frees, and lose little of it between blocks."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h


def worker_environment() -> dict[str, str]:
    """For a process that has not imported torch yet. What the user has set stands."""
    wanted = {
        # Pages of 2 MiB. Only the first arena gets them, and the loop is not in the first thread.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1",
        # A thread that spins as it waits takes the core that the one it waits for needs.
        "GOMP_SPINCOUNT": "500",
        # oneDNN compiles a kernel for each shape, and hardly two passes have the same. With 1,024
        # in each of its two caches, memory in bf16 grows by 1 GiB over some hundreds of updates.
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "128",
        "LRU_CACHE_CAPACITY": "1",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",  # passes differ in size
        "TORCH_DISABLE_NATIVE_JIT": "1",  # or a 1 x 1 product on a card would need gcc
    }
    if "PYTORCH_ALLOC_CONF" in os.environ:  # its other name
        del wanted["PYTORCH_CUDA_ALLOC_CONF"]
    return {name: value for name, value in wanted.items() if name not in os.environ}


def reuse_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and the next pass faults it in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Between phases, whose tensors have other sizes and would not fit the holes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
