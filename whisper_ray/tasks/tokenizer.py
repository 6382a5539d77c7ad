"""A model's fast tokenizer, in a form that travels to data workers without transformers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import tokenizers

from whisper_ray.errors import UserError
from whisper_ray.hub import ModelFiles

_FIRST_BYTE = "<0x00>"


@dataclass(frozen=True)
class FastTokenizer:
    definition: str = field(repr=False)

    @classmethod
    def from_file(cls, model: ModelFiles) -> "FastTokenizer":
        """Saves the seconds that importing transformers takes, where it would change nothing."""
        file = model.folder() / "tokenizer.json"
        return cls(file.read_text(encoding="utf-8")) if file.is_file() else cls.from_class(model)

    @classmethod
    def from_class(cls, model: ModelFiles) -> "FastTokenizer":
        """As transformers builds it. For T5 it splits white space otherwise than the file does."""
        folder = model.folder()
        # Given no vocabulary, transformers would build an empty tokenizer and say nothing.
        if not any(
            (folder / n).is_file() for n in ("tokenizer.json", "vocab.json", "spiece.model")
        ):
            raise UserError(
                f"model={model.name} has no tokenizer. "
                "Copy tokenizer.json from the model that it was tuned from."
            )
        from transformers import AutoTokenizer

        return cls(AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str())

    def with_byte_fallback(self) -> "FastTokenizer":
        """mT5's vocabulary spells a rare character in bytes, and transformers turns that off."""
        if self.token_id(_FIRST_BYTE) is None or self.falls_back_to_bytes:
            return self
        definition = json.loads(self.definition)
        definition["model"]["byte_fallback"] = True
        steps = [{"type": "ByteFallback"}, definition["decoder"]]
        definition["decoder"] = {"type": "Sequence", "decoders": steps}
        return FastTokenizer(json.dumps(definition))

    @property
    def falls_back_to_bytes(self) -> bool:
        return bool(json.loads(self.definition)["model"].get("byte_fallback"))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The texts' own tokens, with nothing added and nothing cut."""
        encodings = _parse(self.definition).encode_batch_fast(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return list(_parse(self.definition).decode_batch(sequences, skip_special_tokens=False))

    def token_id(self, token: str) -> int | None:
        return _parse(self.definition).token_to_id(token)

    def added_tokens(self) -> dict[int, tuple[str, bool]]:
        """By number: each one's text, and whether it is special."""
        added = _parse(self.definition).get_added_tokens_decoder()
        return {number: (token.content, token.special) for number, token in added.items()}


@dataclass(frozen=True)
class ByteTokenizer:
    """ByT5's, which has no fast form: UTF-8 bytes, after three special tokens."""

    _SPECIAL = ("<pad>", "</s>", "<unk>")

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [[byte + len(self._SPECIAL) for byte in text.encode()] for text in texts]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        shifted = ([token - len(self._SPECIAL) for token in tokens] for tokens in sequences)
        return [bytes(b for b in row if 0 <= b < 256).decode(errors="ignore") for row in shifted]

    def token_id(self, token: str) -> int | None:
        return self._SPECIAL.index(token) if token in self._SPECIAL else None


@lru_cache(maxsize=2)
def _parse(definition: str) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_str(definition)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
