"""An export's folder, and its `export.json`."""

import zlib
from pathlib import Path
from typing import Any

from whisper_ray.errors import UserError, require_format
from whisper_ray.locations import Location, children
from whisper_ray.storage.json_files import read_json, write_json
from whisper_ray.storage.ownership import OwnedFolder

EXPORT_FORMAT = 1
_RECORD, _CARD = "export.json", "README.md"


def owned(folder: Location) -> OwnedFolder:
    return OwnedFolder(folder, "export")


def write_record(folder: Path, result: dict[str, Any]) -> None:
    card = zlib.crc32((folder / _CARD).read_bytes())
    files = sorted(file.name for file in folder.iterdir())
    write_json(folder / _RECORD, {"version": EXPORT_FORMAT, **result, "card": card, "files": files})


def open_export(folder: Location) -> dict[str, Any] | None:
    """Its record, if the folder is an export. One of a later version is refused."""
    owned(folder).finish_replacing()
    record = read_json(folder / _RECORD) if (folder / _RECORD).is_file() else {}
    if "version" not in record:  # another program's file of that name
        return None
    require_format(folder / _RECORD, record["version"], EXPORT_FORMAT)
    return record


def require_free(folder: Location) -> None:
    """It must be empty, or an earlier export as that was written."""
    files = owned(folder)
    files.require_free([])
    if not folder.is_dir():
        return
    if record := open_export(folder):
        listed = [name for name in record.get("files", ()) if "/" not in name]
        card = folder / _CARD
        if card.is_file() and zlib.crc32(card.read_bytes()) != record.get("card"):
            raise UserError(f"{card} has been edited, and would be lost. Move it.")
        # Release 0.1 kept no record of ownership, and its list stands for one.
        files.adopt([] if files.record.exists() else listed, opened=[_RECORD])
    ours = files.names()
    for file in children(folder):
        # Another model's file, left beside the new ones, could be loaded in their place.
        if file.name not in ours and not file.name.startswith(".whisper-ray"):
            raise UserError(
                f"export.to={folder} holds {file.name}, which is no part of an export. "
                "Move it, or choose another folder."
            )
    files.require_free(ours)
