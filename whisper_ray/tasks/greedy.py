"""Greedy decoding that drops each row as it ends. It gives the tokens that `generate` gives.

`generate` carries finished rows along, so one row that loops makes its whole batch pay for
hundreds of tokens. A base model on a language that it hardly knows loops in nearly every batch.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel

Choose = Callable[[Tensor, list[int], list[list[int]]], Tensor]
"""From the next token's logits, the rows' numbers and what each has written, to those tokens."""

_NEUTRAL = {
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": None,
    "bad_words_ids": None,
    "sequence_bias": None,
    "forced_bos_token_id": None,
    "exponential_decay_length_penalty": None,
}
_NEUTRAL_FOR_BEAMS = {"length_penalty": 1.0, "early_stopping": False}


def likeliest(logits: Tensor, *_: Any) -> Tensor:
    return logits.argmax(1, keepdim=True)


def needs_generate(generation: GenerationConfig, beams: int, **applied: Any) -> bool:
    """Whether a folder asks for more than plain decoding, and what the caller has `applied`."""
    neutral = _NEUTRAL | (_NEUTRAL_FOR_BEAMS if beams > 1 else {}) | applied
    return any(getattr(generation, name, None) not in (None, x) for name, x in neutral.items())


def is_greedy(generation: GenerationConfig) -> bool:
    return (generation.num_beams or 1) == 1 and not needs_generate(generation, beams=1)


def suppress(logits: Tensor, generation: GenerationConfig, is_first: bool) -> None:
    """In place, the tokens that a model's folder rules out."""
    not_first = generation.begin_suppress_tokens if is_first else None
    tokens = (*(generation.suppress_tokens or ()), *(not_first or ()))
    logits.index_fill_(1, _on_device(tokens, logits.device), -torch.inf)


@lru_cache(maxsize=4)  # or a card would wait for a copy at each token
def _on_device(tokens: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(tokens, dtype=torch.long, device=device)


def decode_greedily(
    model: PreTrainedModel,
    encoded: Tensor,
    mask: Tensor | None,
    prompts: Tensor,
    is_over: Callable[[int, list[int]], bool],
    choose: Choose = likeliest,
    cache: Any = None,
) -> list[list[int]]:
    """`is_over` is asked after each token, with a row's number and all that it has written.

    A `cache` holds what the decoder has read before `prompts`.
    """
    written: list[list[int]] = [[] for _ in prompts]
    rows, tokens = list(range(len(prompts))), prompts
    while True:
        output = model(
            encoder_outputs=(encoded,),
            attention_mask=mask,
            decoder_input_ids=tokens,
            cache=cache,
            use_cache=True,
        )
        suppress(logits := output.logits[:, -1], model.generation_config, tokens is prompts)
        tokens, cache = choose(logits, rows, [written[row] for row in rows]), output.cache
        for row, (token,) in zip(rows, tokens.tolist(), strict=True):
            written[row].append(token)
        going = [at for at, row in enumerate(rows) if not is_over(row, written[row])]
        if not going:
            return written
        if len(going) < len(rows):
            order = drop_rows(cache, going)
            rows, tokens = [rows[at] for at in order], tokens[order]
            mask = None if mask is None else mask[order]
            encoded = encoded[: len(order)]  # only its shape is read, now that the cache has it


def drop_rows(cache: Any, going: list[int]) -> list[int]:
    """The last rows fill the holes, since a copy of all takes several steps' time.

    Gives each remaining row's former place.
    """
    count, kept, last = len(going), set(going), reversed(going)
    order = [at if at in kept else next(last) for at in range(count)]
    holes = [at for at in range(count) if at not in kept]
    device = cache.self_attention_cache.layers[0].keys.device
    places, sources = torch.tensor([holes, [order[at] for at in holes]], device=device)
    for layer in (*cache.self_attention_cache.layers, *cache.cross_attention_cache.layers):
        for states in (layer.keys, layer.values) if holes else ():
            states[places] = states[sources]
        layer.keys, layer.values = layer.keys[:count], layer.values[:count]
    return order
