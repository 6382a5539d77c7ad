"""Adds what early Whisper folders lack: some tokens, and the tables that generation needs."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_START, _NO_TIMESTAMPS, _END = "<|startoftranscript|>", "<|notimestamps|>", "<|endoftext|>"
_TIMESTAMPS = [f"<|{number / 50:.2f}|>" for number in range(1501)]
_ENGLISH_ONLY_END, _LARGE_V3_TOKENS = 50256, 51866
_OF_GENERATION = (  # which config.json held at first
    *("begin_suppress_tokens", "suppress_tokens", "forced_decoder_ids", "max_length"),
    *("num_beams", "length_penalty", "repetition_penalty", "no_repeat_ngram_size"),
)

Documents = Mapping[str, dict[str, Any]]
"""A folder's JSON files, by name."""


def is_old(documents: Documents) -> bool:
    if documents["config.json"].get("model_type") != "whisper":
        return False
    tokens = _tokens_in(documents)
    return _lacks_tokens(documents, tokens) or _lacks_tables(documents, tokens)


def complete(folder: Path, documents: Documents) -> None:
    """`folder` is a copy of the model's small files."""
    shape, tokens = documents["config.json"], _tokens_in(documents)
    if _lacks_tokens(documents, tokens):
        tokens = _complete_tokenizer(folder, shape["vocab_size"])
    if _lacks_tables(documents, tokens):
        in_shape = {key: shape[key] for key in _OF_GENERATION if shape.get(key) is not None}
        stated = documents.get("generation_config.json", in_shape)
        generation = {"max_length": shape.get("max_target_positions"), **_tables(tokens)}
        generation |= {key: value for key, value in stated.items() if value is not None}
        generation.pop("_from_model_config", None)  # or transformers would make it anew
        (folder / "generation_config.json").write_text(json.dumps(generation, indent=2))


def _tokens_in(documents: Documents) -> dict[str, int]:
    by_number = documents.get("tokenizer_config.json", {}).get("added_tokens_decoder", {})
    listed = documents.get("tokenizer.json", {}).get("added_tokens", [])
    return {
        **documents.get("vocab.json", {}),
        **documents.get("added_tokens.json", {}),
        **{token["content"]: int(number) for number, token in by_number.items()},
        **{token["content"]: token["id"] for token in listed},
    }


def _lacks_tokens(documents: Documents, tokens: dict[str, int]) -> bool:
    """Only if it ends where OpenAI's words or control tokens do, so that no number is taken."""
    last = max(tokens.values(), default=0)
    ends = (_ENGLISH_ONLY_END, _ENGLISH_ONLY_END + 1, tokens.get(_NO_TIMESTAMPS))
    return last in ends and last + len(_TIMESTAMPS) < documents["config.json"].get("vocab_size", 0)


def _lacks_tables(documents: Documents, tokens: dict[str, int]) -> bool:
    if not {_START, _END, _NO_TIMESTAMPS, "<|translate|>", "<|transcribe|>"} <= tokens.keys():
        return False  # nothing could be derived
    generation = documents.get("generation_config.json", {})
    needed = ["decoder_start_token_id", "eos_token_id", "no_timestamps_token_id"]
    if generation.get("is_multilingual", tokens[_END] != _ENGLISH_ONLY_END):
        needed += ["lang_to_id", "task_to_id"]
    return any(generation.get(key) is None for key in needed)


def _complete_tokenizer(folder: Path, size: int) -> dict[str, int]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    known = tokenizer.get_vocab()
    controls = sorted((token for token in known if known[token] > known[_END]), key=known.get)
    tokenizer.add_special_tokens({"extra_special_tokens": controls or _control_tokens(size)})
    tokenizer.set_prefix_tokens()
    tokenizer.add_tokens(_TIMESTAMPS)
    tokenizer.save_pretrained(folder)
    return dict(tokenizer.get_vocab())


def _control_tokens(size: int) -> list[str]:
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    is_v3 = size == _LARGE_V3_TOKENS
    names = ["startoftranscript", *list(LANGUAGES)[: 99 + is_v3], "translate", "transcribe"]
    names += ["startoflm", "startofprev", "nospeech" if is_v3 else "nocaptions", "notimestamps"]
    return [f"<|{name}|>" for name in names]


def _tables(tokens: dict[str, int]) -> dict[str, Any]:
    start, end = tokens[_START], tokens[_END]
    tables: dict[str, Any] = {
        "decoder_start_token_id": start,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), end),
        "no_timestamps_token_id": tokens[_NO_TIMESTAMPS],
        "prev_sot_token_id": tokens.get("<|startofprev|>"),
        "max_initial_timestamp_index": 50,
        "is_multilingual": end != _ENGLISH_ONLY_END,
    }
    if tables["is_multilingual"]:
        tasks = {task: tokens[f"<|{task}|>"] for task in ("transcribe", "translate")}
        tables["task_to_id"] = tasks
        tables["lang_to_id"] = {
            token.replace("<|iw|>", "<|he|>"): number  # Hebrew's first code
            for token, number in tokens.items()
            if start < number < min(tasks.values())
        }
    return tables
