"""Prints docs/config.md from the schema: python scripts/config_reference.py > docs/config.md"""

from collections.abc import Iterator

from pydantic import BaseModel

from whisper_ray.config import Config

HEAD = """\
# Config

Every verb takes a YAML file, `key=value` words, or both; later ones win. In YAML, keys may be
nested or dotted. `null` restores a default, or a whole section's, as in `lora=null`. Relative paths
start from the working folder.

| Key | Default | Meaning |
|---|---|---|
"""


def rows(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from rows(type(field.default), f"{name}.")
            continue
        schema = section.model_json_schema()["properties"][name]
        choices = [c for option in schema.get("anyOf", [schema]) for c in option.get("enum", [])]
        one_of = f" One of {', '.join(f'`{c}`' for c in choices)}." if choices else ""
        default = "" if field.default is None else f"`{str(field.default).lower()}`"
        yield f"| `{prefix}{name}` | {default} | {field.description}{one_of} |\n"


def reference() -> str:
    return HEAD + "".join(rows(Config))


if __name__ == "__main__":
    print(reference(), end="")
