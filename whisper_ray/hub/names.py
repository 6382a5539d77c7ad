"""The files of a Hugging Face model folder, by what they hold."""

from collections.abc import Iterable
from pathlib import Path

WEIGHTS = (  # in the order in which transformers looks for them
    ("model.safetensors", "model-*-of-*.safetensors"),
    ("pytorch_model.bin", "pytorch_model-*-of-*.bin"),
)
WEIGHT_INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")
VOCABULARIES = ("tokenizer.json", "vocab.json", "spiece.model")
TOKENIZER = (
    *VOCABULARIES,
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "normalizer.json",
)
SETTINGS = ("config.json", "generation_config.json", "preprocessor_config.json", "whisper_ray.json")
SMALL_FILES = (
    *SETTINGS,
    *TOKENIZER,
    *WEIGHT_INDEXES,
    "adapter_config.json",
    "processor_config.json",
)


def files_in(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern))


def weights_in(folder: Path) -> list[Path]:
    return next(filter(None, (files_in(folder, patterns) for patterns in WEIGHTS)), [])
