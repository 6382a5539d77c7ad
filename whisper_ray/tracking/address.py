"""Where the store is, and whether a file of the user's is in its way."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from whisper_ray.errors import UserError
from whisper_ray.locations import Location

_USUAL_NAME = "mlflow.db"


def tracking_uri(setting: str | None, output: Location) -> str:
    uri = setting or os.environ.get("MLFLOW_TRACKING_URI")
    beside = output.parent if isinstance(output, Path) else Path.cwd()
    uri = uri or f"sqlite:///{beside / _USUAL_NAME}"
    if database := sqlite_file(uri):
        return f"sqlite:///{database.absolute()}"
    return uri


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")) if uri.startswith("sqlite:///") else None


def lock_of(database: Path) -> Path:
    return Path(f"{database}.lock")


def artifacts_of(database: Path) -> Path:
    return database.parent / "mlartifacts"


def require_own_store(uri: str) -> None:
    """Refuses a local store that would change some other file. It neither writes nor imports."""
    if (database := sqlite_file(uri.partition("?")[0])) and (file := _in_the_way(database)):
        raise UserError(
            f"{file} is in the way of MLflow's store, and is no part of one.\n"
            "Move it, or set mlflow.uri to another store, such as sqlite:///tracking/mlflow.db."
        )


def _in_the_way(database: Path) -> Path | None:
    lock, artifacts = lock_of(database), artifacts_of(database)
    # Ours is empty. Some releases of filelock empty any other.
    if lock.is_symlink() or (lock.exists() and (lock.is_dir() or lock.stat().st_size)):
        return lock
    if artifacts.is_file():
        return artifacts
    journals = [
        f for end in ("-journal", "-wal", "-shm") if (f := Path(f"{database}{end}")).exists()
    ]
    if not database.exists():
        return next(iter(journals), None)  # SQLite would delete them
    return None if database.is_file() and _is_a_store(database) else database


def _is_a_store(database: Path) -> bool:
    # Even read-only, SQLite makes files beside a database unless it is called immutable.
    with closing(sqlite3.connect(f"{database.absolute().as_uri()}?immutable=1", uri=True)) as db:
        try:
            schema = str(db.execute("SELECT sql FROM sqlite_master").fetchall())
        except sqlite3.DatabaseError as error:  # a store looks damaged while a run writes to it
            return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB
    if schema == "[]":  # a run is just making it, or the user named an empty file for it
        return lock_of(database).exists() or database.name != _USUAL_NAME
    return "experiment_pk" in schema
