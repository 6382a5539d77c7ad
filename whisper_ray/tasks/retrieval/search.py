"""Beam search over a trie. Each beam is a different path, so each result is another document.

`generate` can follow a trie too, but fills its beams with impossible ids when a node has few
children, and asks Python for every beam's mask over the whole vocabulary.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel

from whisper_ray.tasks.retrieval.trie import Trie
from whisper_ray.tasks.text.network import before_the_head, head_for


class _Beam(NamedTuple):
    query: int
    log_probability: float
    node: Trie
    parent: int  # its row in the step before
    token: int


def rank_documents(
    model: PreTrainedModel, read: Tensor, mask: Tensor, trie: Trie, width: int, among: Tensor | None
) -> list[list[tuple[float, str]]]:
    """For each encoded query, the `width` likeliest ids found, each after its log-probability.

    Probabilities are shared `among` those tokens, in order, or else among all.
    """
    head = head_for(model.lm_head.weight, among)
    start = model.config.decoder_start_token_id
    beams = [_Beam(query, 0.0, trie, query, start) for query in range(len(read))]
    found: list[list[tuple[float, str]]] = [[] for _ in beams]
    cache = None
    while beams:
        queries, parents, tokens = torch.tensor(
            [(beam.query, beam.parent, beam.token) for beam in beams], device=read.device
        ).T
        if cache is not None:
            cache.reorder_cache(parents)
        output = model.decoder(
            input_ids=tokens[:, None],
            encoder_hidden_states=read[queries],
            encoder_attention_mask=mask[queries],
            cache=cache,
            use_cache=True,
        )
        cache, hidden = output.cache, before_the_head(model, output.last_hidden_state[:, -1])
        beams = _advance(beams, (hidden @ head.T).float().log_softmax(-1), among, found, width)
    return found


def _advance(
    beams: list[_Beam],
    log_probabilities: Tensor,
    among: Tensor | None,
    found: list[list[tuple[float, str]]],
    width: int,
) -> list[_Beam]:
    """Moves finished ids to `found`, and returns the beams that could still beat them."""
    moves = [(row, token) for row, beam in enumerate(beams) for token in beam.node]
    rows, tokens = torch.tensor(moves, device=log_probabilities.device).T
    tokens = tokens if among is None else torch.searchsorted(among, tokens.contiguous())
    candidates: dict[int, list[_Beam]] = defaultdict(list)
    for (row, token), gain in zip(moves, log_probabilities[rows, tokens].tolist(), strict=True):
        beam = beams[row]
        child, total = beam.node[token], beam.log_probability + gain
        if isinstance(child, str):
            found[beam.query].append((total, child))
        else:
            candidates[beam.query].append(_Beam(beam.query, total, child, row, token))
    survivors = []
    for query, ranking in enumerate(found):
        ranking.sort(key=lambda result: -result[0])
        del ranking[width:]
        best = sorted(candidates[query], key=lambda beam: -beam.log_probability)[:width]
        survivors += [b for b in best if len(ranking) < width or b.log_probability > ranking[-1][0]]
    return survivors
