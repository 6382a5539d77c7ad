"""Local paths and URIs behind one interface: the part of `pathlib.Path` that this package uses."""

from __future__ import annotations

import errno
import io
import os
import posixpath
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeAlias, TypeVar, cast
from urllib.parse import parse_qsl, urlencode

from platformdirs import user_cache_path
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_chain, wait_fixed

from whisper_ray.errors import RunError

RETRY_DELAYS_S = (0.5, 2.0, 5.0)
REMOTE_RETRY_DELAYS_S = (1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 30.0, 30.0)  # two minutes in all
CHUNK_BYTES = 16 * 2**20
_LARGEST_COPY_BYTES = 5 * 10**9  # that S3 makes in one request

_URI = re.compile(r"(?P<scheme>\w+)://(?P<key>.*?)/*(?:\?(?P<options>\w+=[^?]*))?")

T = TypeVar("T")


@dataclass(frozen=True, order=True)
class RemotePath:
    """An object, or a prefix, on one of pyarrow's file systems."""

    scheme: str
    key: str  # with its bucket
    options: str = ""  # pyarrow's, such as endpoint_override=HOST:PORT

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}" + (f"?{self.options}" if self.options else "")

    def __truediv__(self, name: str) -> RemotePath:
        return replace(self, key=posixpath.normpath(f"{self.key}/{name}"))

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.key).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> RemotePath:
        return replace(self, key=posixpath.dirname(self.key) or self.key)

    @property
    def system(self) -> Any:
        return _file_system(self.scheme, self.key.partition("/")[0], self.options)

    def info(self) -> Any:
        return self.system.get_file_info(self.key)

    def exists(self) -> bool:
        return bool(self.info().type.name != "NotFound")

    def is_dir(self) -> bool:
        return bool(self.info().type.name == "Directory")

    def is_file(self) -> bool:
        return bool(self.info().is_file)

    def listing(self, recursive: bool = False) -> list[Any]:
        from pyarrow.fs import FileSelector

        selector = FileSelector(self.key, allow_not_found=True, recursive=recursive)
        return list(self.system.get_file_info(selector))

    def iterdir(self) -> Iterator[RemotePath]:
        return (replace(self, key=info.path) for info in self.listing())

    def glob(self, pattern: str) -> Iterator[RemotePath]:
        first, _, rest = pattern.partition("/")
        for info in self.listing():
            if fnmatchcase(info.base_name, first) and not (rest and info.is_file):
                child = replace(self, key=info.path)
                yield from child.glob(rest) if rest else [child]

    def open(self, mode: str) -> Any:
        """In "rb" each read is a request; `seekable` buffers them."""
        if mode == "wb":
            return self.system.open_output_stream(self.key, compression=None)
        return self.system.open_input_file(self.key)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return bytes(file.read())

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """An object store has no folders to make."""

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            self.system.delete_file(self.key)


Location: TypeAlias = Path | RemotePath
L = TypeVar("L", bound=Location)


class _Raw(io.RawIOBase):
    """Keeps an I/O error for later: a decoder would swallow it, and call the file damaged."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.error: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with suppress(OSError, ValueError, OverflowError):  # a damaged header can point anywhere
            self._file.seek(offset, whence)
        return int(self._file.tell())

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._file.readinto(buffer))
        except Exception as error:
            self.error = error
            return 0


@contextmanager
def seekable(location: Location) -> Iterator[io.BufferedReader]:
    """For many small reads. An I/O error ends the file early, and is raised on leaving."""
    is_remote = isinstance(location, RemotePath)
    with location.open("rb") as file:
        raw = _Raw(file)
        try:
            yield io.BufferedReader(raw, 2**18 if is_remote else 2**13)
        finally:
            if raw.error:
                raise raw.error


def read_range(location: Location, start: int, size: int) -> bytes:
    with location.open("rb") as file:
        file.seek(start)
        return bytes(file.read(size))


@cache
def _file_system(scheme: str, bucket: str, options: str) -> Any:
    from pyarrow.fs import FileSystem, FSSpecHandler, PyFileSystem

    if scheme == "hf":
        from huggingface_hub import HfFileSystem

        return PyFileSystem(FSSpecHandler(HfFileSystem(block_size=2**16)))  # clips are small
    settings = dict(parse_qsl(options))
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if scheme == "s3" and endpoint:  # unless the URI names it, pyarrow asks AWS for the region
        settings.setdefault("endpoint_override", endpoint)
    system = FileSystem.from_uri(f"{scheme}://{bucket}?{urlencode(settings)}".rstrip("?"))[0]
    if scheme != "s3":
        return system
    # Or all that a slow link has not yet taken waits in memory. A URI cannot say this.
    rebuild, (arguments,) = system.__reduce__()
    return rebuild(arguments | {"background_writes": False})


def locate(name: str) -> Location:
    uri = _URI.fullmatch(name)
    return RemotePath(uri["scheme"], uri["key"], uri["options"] or "") if uri else Path(name)


def size_of(file: Location) -> int | None:
    """None if there is no such file."""
    if isinstance(file, RemotePath):
        return info.size if (info := file.info()).is_file else None
    return file.stat().st_size if file.is_file() else None


def stamp_of(status: os.stat_result) -> tuple[int, ...]:
    """It changes when a file does. `cp -p` can bring back a time of writing, but not `ctime`."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def cache_folder() -> Path:
    """For what only saves time, and may be deleted."""
    return Path(os.environ.get("WHISPER_RAY_CACHE") or user_cache_path("whisper-ray"))


def children(folder: Location) -> list[Location]:
    found: list[Location] = [*folder.iterdir()]
    return sorted(found, key=str)


def with_retries(action: Callable[[], T], where: Location, verb: str = "read") -> T:
    """Waits out a fault that may pass. One that lasts stops the run, which can then resume."""
    delays = REMOTE_RETRY_DELAYS_S if isinstance(where, RemotePath) else RETRY_DELAYS_S
    try:
        return retrying(delays, _may_pass)(action)
    except Exception as error:
        if _is_disk_full(error):
            raise RunError(
                f"{where} could not be {verb}: the disk is full.\n"
                "Free some space, then run the same command to go on."
            ) from error
        if not _may_pass(error):
            raise
        raise RunError(
            f"{where} could not be {verb} in {len(delays) + 1} tries: "
            f"{getattr(error, 'strerror', None) or error}.\n"
            "Make it reachable from every node, then run the same command to go on."
        ) from error


@cache
def retrying(delays: tuple[float, ...], may_pass: Callable[[BaseException], bool]) -> Retrying:
    waits, stop = wait_chain(*map(wait_fixed, delays or [0])), stop_after_attempt(len(delays) + 1)
    return Retrying(wait=waits, stop=stop, retry=retry_if_exception(may_pass), reraise=True)


def _may_pass(error: BaseException) -> bool:
    is_the_hubs = type(error).__module__.startswith("httpx")  # its client has errors of its own
    return (isinstance(error, OSError) or is_the_hubs) and not _is_disk_full(error)


def _is_disk_full(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def partial_in(folder: L) -> L:
    """A name that nothing else has, for what is not yet whole."""
    return cast(L, folder / f".whisper-ray-{uuid.uuid4().hex}.partial")


def is_partial(name: str) -> bool:
    return bool(re.fullmatch(r"\.whisper-ray-[0-9a-f]{32}\.partial", name))


def write_whole(location: Location, write: Callable[[IO[bytes]], T]) -> T:
    """A local file takes its name only once it is on the disk, and an object when it closes."""
    if isinstance(location, RemotePath):
        with location.open("wb") as stream:
            return write(stream)
    partial = partial_in(location.parent)
    try:
        with partial.open("wb") as file:
            result = write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(location)
        return result
    finally:
        partial.unlink(missing_ok=True)


def replace_whole(location: Location, data: bytes) -> None:
    """pyarrow publishes an object even if its writer is interrupted, so it gets its name last."""
    if isinstance(location, Path):
        write_whole(location, lambda file: file.write(data))
        return
    partial = partial_in(location.parent)
    write_whole(partial, lambda stream: stream.write(data))
    location.system.move(partial.key, location.key)


def move(source: Location, target: Location) -> None:
    """Within one disk or bucket. A move that is done already is no fault."""

    def rename() -> None:
        if (size := size_of(source)) is None:
            return
        if isinstance(source, Path):
            source.replace(str(target))
        elif size > _LARGEST_COPY_BYTES:
            copy_file(source, target)
            source.unlink()
        else:
            assert isinstance(target, RemotePath)
            source.system.move(source.key, target.key)

    with_retries(rename, target, "written")


def copy_file(source: Location, target: Location) -> None:
    def copy() -> None:
        with source.open("rb") as file:
            write_whole(target, lambda stream: shutil.copyfileobj(file, stream, CHUNK_BYTES))

    with_retries(copy, source if isinstance(source, RemotePath) else target, "copied")


def copy_missing(folder: Location, names: Iterable[str], copy: Path) -> None:
    """Processes that want the same copy take turns, so each file is fetched once."""
    from filelock import FileLock

    with FileLock(copy / ".lock"):
        for name in names:
            if not (copy / name).exists():
                copy_file(folder / name, copy / name)


@contextmanager
def local_copy(folder: Location, key: str | None = None) -> Iterator[Path]:
    """The processes of a node that give one `key` share one copy, and must leave it together."""
    if isinstance(folder, Path):
        yield folder
        return
    copy = Path(tempfile.gettempdir(), f"whisper-ray-{key or uuid.uuid4().hex}")
    copy.mkdir(mode=0o700, exist_ok=True)
    try:
        names = [info.base_name for info in with_retries(folder.listing, folder) if info.is_file]
        copy_missing(folder, names, copy)
        yield copy
    finally:
        remove_folder(copy)


def remove_folder(folder: Location) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
    elif folder.exists():
        folder.system.delete_dir(folder.key)


def remove_if_empty(folder: Location) -> None:
    if isinstance(folder, Path):
        with suppress(OSError):
            folder.rmdir()
    elif folder.is_dir() and not folder.listing():  # pyarrow leaves a marker where files were
        folder.system.delete_dir(folder.key)
