"""Makes the C allocator keep what a pass frees, as torch's own does on a GPU."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from malloc.h


def huge_pages() -> dict[str, str]:
    """For a new process's environment: it then faults its heap in 2 MiB at a time."""
    return {} if "GLIBC_TUNABLES" in os.environ else {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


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
