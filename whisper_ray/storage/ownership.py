"""The one owner of writes: it replaces or removes only what its record says that it wrote.

Each folder that a verb writes in has a hidden record of that verb's files, with their checksums.
A file is entered there before it is written, so a kill never leaves one that the record lacks.
"""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

from whisper_ray import locations
from whisper_ray.errors import RunError, UserError, WhisperRayError, require_format
from whisper_ray.locations import Location, RemotePath, with_retries

RECORD_FORMAT = 1
_OPEN = "open"  # in place of checksums: the file is ours, whatever it holds
_LARGE_BYTES = 2**26  # such a file is not read again while its stamp stays the same


@dataclass(frozen=True)
class OwnedFolder:
    """The files that one verb has written directly in a folder."""

    path: Location
    verb: str
    record_elsewhere: Path | None = None
    """For a single file among the user's own, beside which nothing should be left."""

    @property
    def record(self) -> Location:
        return self.record_elsewhere or self.path / f".whisper-ray.{self.verb}.json"

    def names(self) -> list[str]:
        return list(self._read()["files"])

    def is_edited(self, name: str) -> bool:
        """It was written here, and has been changed since."""
        return name in self.names() and bool(self.foreign([name]))

    def foreign(self, names: Iterable[str]) -> list[str]:
        """Those that are there, and are not as they were written here."""
        record = self._read()
        return [name for name in names if self._is_foreign(name, record)]

    def require_free(self, names: Iterable[str]) -> None:
        """Refuses if writing any of these would destroy something of the user's."""
        self._require_free(names, self._read())

    def write(self, name: str, content: str | bytes) -> None:
        """A reader sees the old file or the new one, never a part."""
        self.write_all({name: content})

    def write_all(self, contents: Mapping[str, str | bytes]) -> None:
        """As `write`, with one change to the record for them all."""
        files = {name: c.encode() if isinstance(c, str) else c for name, c in contents.items()}
        record = self._read()
        self._require_free(files, record)
        if closed := [name for name in files if record["files"].get(name) != _OPEN]:
            for name in closed:
                is_there = name in record["files"] and (self.path / name).exists()
                before = [_checksum(self.path / name)] if is_there else []
                record["files"][name] = [*before, xxhash.xxh3_64_hexdigest(files[name])]
            self._write(record)
        for name, data in files.items():
            _replace(self.path / name, data)

    def open(self, *names: str) -> None:
        """From now on these are ours whatever they hold, so any process may write to them."""
        record = self._read()
        if closed := [name for name in names if record["files"].get(name) != _OPEN]:
            self._require_free(closed, record)
            record["files"] |= dict.fromkeys(closed, _OPEN)
            self._write(record)

    def adopt(self, names: Iterable[str], opened: Iterable[str] = ()) -> None:
        """Takes these files as they now are for ours. A later change to one will be the user's."""
        record = self._read()
        for name in names:
            record["files"].pop(name, None)
            if _is_plain_file(file := self.path / name):
                record["files"][name] = [_checksum(file), *_large_stamp(file)]
        record["files"] |= dict.fromkeys(opened, _OPEN)
        self._write(record)

    @contextmanager
    def growing(self, name: str) -> Iterator[Location]:
        """A file that is added to meanwhile, such as a log."""
        self.open(name)
        try:
            yield self.path / name
        except BaseException as error:
            # A bucket may be what failed, and would be waited for all over again.
            if isinstance(self.path, Path) or not isinstance(error, RunError):
                with suppress(OSError, WhisperRayError):
                    self.adopt([name])
            raise
        self.adopt([name])

    def remove(self, *names: str) -> None:
        """In this order. One that is not ours, or no longer as it was written, stays."""
        record = self._read()
        if known := [name for name in names if name in record["files"]]:
            for name in known:
                if not self._is_foreign(name, record):
                    (self.path / name).unlink(missing_ok=True)
                    del record["files"][name]
            self._write(record)

    def clear(self, first: Iterable[str] = ()) -> None:
        """Removes all of ours, and then the folder if nothing else is in it."""
        if self.record.exists():
            self.finish_replacing()
            self.remove(*dict.fromkeys([*first, *self.names()]))
            self.remove_leftovers()
            if not self.names():
                self.record.unlink()
            locations.remove_if_empty(self.path)

    def remove_leftovers(self) -> None:
        """Of writes that a kill cut short. Only for the one command that is writing here."""
        for entry in locations.children(self.path) if self.path.is_dir() else ():
            if locations.is_partial(entry.name):
                locations.remove_folder(entry) if entry.is_dir() else entry.unlink()

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """A local folder to fill. Its files take the place of ours only if nothing goes wrong.

        They first arrive whole under a hidden name. Then the record is changed, in one write, and
        from then on whoever opens the folder finishes moving them.
        """
        staged, is_new = locations.partial_in(self.path), not self.path.exists()
        try:
            self.finish_replacing()
            self.remove_leftovers()
            with ExitStack() as undo, _local_folder(staged) as local:
                undo.callback(_abandon, staged, self.path if is_new else None)
                yield local
                files = {file.name: [_checksum(file)] for file in sorted(local.iterdir())}
                self.require_free(files)
                for name in files if local != staged else ():
                    locations.copy_file(local / name, staged / name)
                undo.pop_all()
            self._write(self._read() | {"replacement": {"folder": staged.name, "files": files}})
            self.finish_replacing()
        except OSError as error:
            raise RunError(
                f"{self.path} could not be written: {error}.\n"
                "Mend that, then run the same command to go on."
            ) from error

    def finish_replacing(self) -> None:
        record = self._read()
        if not (replacement := record.pop("replacement", None)):
            return
        staged, files = self.path / replacement["folder"], replacement["files"]
        # A folder is a model once it has that file.
        for name in sorted(files, key=lambda name: name.endswith("config.json")):
            locations.move(staged / name, self.path / name)
            files[name] += _large_stamp(self.path / name)
        for name in record["files"].keys() - files.keys():
            if not self._is_foreign(name, record):
                (self.path / name).unlink(missing_ok=True)
        self._write(record | {"files": files})
        locations.remove_folder(staged)

    def _require_free(self, names: Iterable[str], record: dict[str, Any]) -> None:
        if _is_in_the_way_of_a_folder(self.path):
            raise UserError(f"{self.path} is not a folder. Move it, or choose another output.")
        for name in names:
            if self._is_foreign(name, record):
                is_ours = name in record["files"]
                why = "has been edited" if is_ours else f"is not from `whisper-ray {self.verb}`"
                raise UserError(
                    f"{self.path / name} {why}, and would be overwritten. "
                    "Move it, or choose another output."
                )

    def _is_foreign(self, name: str, record: dict[str, Any]) -> bool:
        file = self.path / name

        def look() -> bool:
            if not _is_plain_file(file):
                return file.exists() or (isinstance(file, Path) and file.is_symlink())
            if name in record.get("replacement", {}).get("files", ()):
                return False
            if (known := record["files"].get(name, [])) == _OPEN or not known:
                return not known
            return not any(s in known for s in _large_stamp(file)) and _checksum(file) not in known

        return with_retries(look, file)

    def _read(self) -> dict[str, Any]:
        def read() -> bytes | None:
            with suppress(FileNotFoundError, NotADirectoryError):
                return self.record.read_bytes()
            return None

        if (data := with_retries(read, self.record)) is None:
            return {"format": RECORD_FORMAT, "files": {}}
        try:
            record = json.loads(data)
            require_format(self.record, record["format"], RECORD_FORMAT)
            moved = record.get("replacement") or {"folder": locations.partial_in(self.path).name}
            names = [*record["files"].keys(), *moved.get("files", ())]
            if any("/" in name for name in names) or not locations.is_partial(moved["folder"]):
                raise ValueError("it names a file outside its folder")
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise UserError(
                f"{self.record} is damaged ({error}). Restore it, or choose another output."
            ) from None
        return dict(record)

    def _write(self, record: dict[str, Any]) -> None:
        _replace(self.record, json.dumps(record).encode())


def require_apart(inputs: Mapping[str, Iterable[Location]], outputs: Iterable[Location]) -> None:
    """Refuses to write, or to write around, anything that is read. `inputs` are by config key."""
    written = {_real(output): output for output in outputs if output.exists()}

    @cache
    def output_at(path: Location) -> Location | None:
        real = _real(path)
        return next((written[p] for p in (real, *real.parents) if p in written), None)

    names = {path.name for path in written}
    for key, paths in inputs.items() if written else ():
        for path in paths:  # there may be one for each clip, so most are judged by their folder
            is_plain = path.name not in names and not (isinstance(path, Path) and path.is_symlink())
            if output := output_at(path.parent if is_plain and path.name != ".." else path):
                raise UserError(
                    f"{key} reads {output}, which this command would overwrite. "
                    "Choose another output, or give it a copy."
                )


def remove_oldest(folder: Path, keep: int, is_ours: Callable[[Path], bool]) -> None:
    """Many commands share a cache and no record, so each file itself shows whose it is."""
    files = [file for file in folder.iterdir() if _is_plain_file(file) and is_ours(file)]
    for old in sorted(files, key=lambda file: -file.stat().st_mtime)[keep:]:
        old.unlink(missing_ok=True)


def _real(path: Location) -> Path:
    return Path(f"{path.scheme}:", path.key) if isinstance(path, RemotePath) else path.resolve()


def _replace(file: Location, data: bytes) -> None:
    def write() -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        locations.replace_whole(file, data)

    with_retries(write, file, "written")


def _is_plain_file(file: Location) -> bool:
    return file.is_file() and not (isinstance(file, Path) and file.is_symlink())


def _is_in_the_way_of_a_folder(path: Location) -> bool:
    if isinstance(path, RemotePath):
        return with_retries(path.is_file, path)
    return not path.is_dir() and (path.exists() or path.is_symlink())


def _checksum(file: Location) -> str:
    digest = xxhash.xxh3_64()
    with file.open("rb") as stream:
        while chunk := stream.read(locations.CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def _large_stamp(file: Location) -> list[str]:
    if isinstance(file, RemotePath):
        info = file.info()
        stamp: tuple[int, ...] = (info.size or 0, info.mtime_ns)
    else:
        stamp = locations.stamp_of(file.stat())
    return [f"stamp {stamp}"] if stamp[0] >= _LARGE_BYTES else []


@contextmanager
def _local_folder(staged: Location) -> Iterator[Path]:
    if isinstance(staged, Path):
        staged.mkdir(parents=True)
        yield staged
    else:
        with tempfile.TemporaryDirectory(prefix="whisper-ray-") as name:
            yield Path(name)


def _abandon(staged: Location, new_folder: Location | None) -> None:
    with suppress(OSError):  # the next replacement removes what is left
        locations.remove_folder(staged)
        if new_folder:
            locations.remove_if_empty(new_folder)
