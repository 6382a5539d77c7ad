"""Writes a T5's answers. Each row has a limit of its own, so none depends on its neighbours."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel, StoppingCriteria, StoppingCriteriaList
from transformers.modeling_outputs import BaseModelOutput

from whisper_ray.tasks.greedy import decode_greedily, is_greedy
from whisper_ray.tasks.limits import Limit


class _AtLimits(StoppingCriteria):
    def __init__(self, limits: Sequence[Limit]) -> None:
        self._limits = limits

    def __call__(self, input_ids: Tensor, *_: object, **__: object) -> Tensor:
        beams = len(input_ids) // len(self._limits)
        rows = enumerate(input_ids[:, 1:].tolist())
        stops = [bool(self._limits[at // beams].warning(written)) for at, written in rows]
        return torch.tensor(stops, device=input_ids.device)


def generate(
    model: PreTrainedModel, read: Tensor, mask: Tensor, limits: Sequence[Limit], end: int
) -> list[tuple[list[int], str | None]]:
    """Each row's tokens, with a warning if the model did not end them itself."""

    def is_over(at: int, row: list[int]) -> bool:
        return row[-1] == end or bool(limits[at].warning(row))

    if is_greedy(model.generation_config):
        prompts = mask.new_full((len(mask), 1), model.generation_config.decoder_start_token_id)
        rows = decode_greedily(
            model,
            read,
            mask,
            prompts,
            is_over,
        )
    else:
        rows = model.generate(
            encoder_outputs=BaseModelOutput(read),
            attention_mask=mask,
            max_new_tokens=max(limit.tokens for limit in limits),
            stopping_criteria=StoppingCriteriaList([_AtLimits(limits)]),
            do_sample=False,
            num_return_sequences=1,
            return_dict_in_generate=False,
        )[:, 1:].tolist()
    return [_answer(row, limit, end) for row, limit in zip(rows, limits, strict=True)]


def _answer(row: list[int], limit: Limit, end: int) -> tuple[list[int], str | None]:
    """Without the padding that follows a row which stopped before the others."""
    written: list[int] = []
    for token in row:
        if token == end:
            break
        written.append(token)
        if warning := limit.warning(written):
            return written, warning
    return written, None
