"""The torch side of T5 models."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedModel, TokenizersBackend

from whisper_ray.hub import ModelFiles
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.limits import Limit
from whisper_ray.tasks.loss import ChunkedLoss, summed_loss
from whisper_ray.tasks.pretrained import load_pretrained, save_without_weights
from whisper_ray.tasks.specs import NetworkSpec
from whisper_ray.tasks.text.generation import generate
from whisper_ray.tasks.text.layers import streamline
from whisper_ray.tasks.text.measure import PairTokenizer
from whisper_ray.tasks.text.saved_settings import SavedSettings
from whisper_ray.tasks.tokenizer import FastTokenizer


class T5Objective(nn.Module):
    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        streamline(model)
        self.model = model
        self.loss = _Loss(model.lm_head)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        decoder_input_ids: Tensor,
        scored: Tensor,
        labels: Tensor,
        **among: Tensor,
    ) -> Tensor:
        # In one look-up, because each makes a gradient as large as the whole embedding.
        tokens = torch.cat([input_ids, decoder_input_ids], dim=1)
        sources, targets = self.model.shared(tokens).tensor_split([input_ids.shape[1]], dim=1)
        if attention_mask.is_cuda:  # given a flat one, transformers waits to see if it hides any
            attention_mask = attention_mask[:, None, None, :].bool()
        read = self.model.encoder(inputs_embeds=sources, attention_mask=attention_mask)
        hidden = _decode(self.model, targets, read.last_hidden_state, attention_mask)
        return self.loss(hidden, scored, labels, **among)


class _Loss(ChunkedLoss):
    def forward(self, hidden: Tensor, scored: Tensor, labels: Tensor, **among: Tensor) -> Tensor:
        return summed_loss(hidden, head_for(self.weight, among.get("id_tokens")), scored, labels)


def head_for(head: Tensor, tokens: Tensor | None) -> Tensor:
    """Where only some tokens can be written, labels are places among those."""
    return head if tokens is None else head.index_select(0, tokens)


def read_sources(model: PreTrainedModel, batch: Batch) -> tuple[Tensor, Tensor]:
    mask = batch.inputs["attention_mask"]
    return model.encoder(batch.inputs["input_ids"], attention_mask=mask).last_hidden_state, mask


def _decode(model: PreTrainedModel, embedded: Tensor, read: Tensor, mask: Tensor) -> Tensor:
    hidden = model.decoder(
        inputs_embeds=embedded,
        encoder_hidden_states=read,
        encoder_attention_mask=mask,
        use_cache=False,
    ).last_hidden_state
    return before_the_head(model, hidden)


def before_the_head(model: PreTrainedModel, hidden: Tensor) -> Tensor:
    # The first T5, whose head is its embedding, scales; its successors do not.
    scales = getattr(model.config, "scale_decoder_outputs", False)
    return hidden * model.config.d_model**-0.5 if scales else hidden


def _trim(model: PreTrainedModel, kept: list[int]) -> None:
    """Settings that name a token by its old number cannot stay."""
    for weight in {model.shared.weight, model.lm_head.weight}:
        weight.data = weight.data[kept]
    model.config.vocab_size = model.shared.num_embeddings = model.lm_head.out_features = len(kept)
    for name in ("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias"):
        setattr(model.generation_config, name, None)
    if (first := model.generation_config.forced_bos_token_id) is not None:
        model.generation_config.forced_bos_token_id = kept.index(first) if first in kept else None


@dataclass(frozen=True)
class T5Network:
    files: ModelFiles
    spec: NetworkSpec
    pair_tokenizer: PairTokenizer
    saved: SavedSettings

    def load(self, folder: Path) -> PreTrainedModel:
        # Only this way of loading keeps a separate head: the config says "tied" whatever is true.
        model = load_pretrained(AutoModelForSeq2SeqLM, folder)
        if (kept := self.saved.kept_tokens) and len(kept) < model.config.vocab_size:
            _trim(model, kept)
        if (dropout := self.spec.dropout) is not None:
            for module in model.modules():
                if isinstance(module, nn.Dropout):
                    module.p = dropout
                elif isinstance(getattr(module, "dropout", None), int | float):
                    module.dropout = dropout  # attention keeps a number
        generation = model.generation_config
        generation.num_beams = self.spec.beams or generation.num_beams or 1
        # The library's default of 20 tokens, or a folder's own, would stop in mid-sentence.
        own = generation.max_new_tokens or generation.max_length or 0
        most = max(own, self.saved.max_new_tokens)
        generation.max_length = None
        generation.max_new_tokens = Limit.of(0, self.saved.longest_target, most, None).tokens
        return model

    def objective(self, model: PreTrainedModel) -> nn.Module:
        return T5Objective(model)

    def predict(self, model: PreTrainedModel, batch: Batch) -> tuple[list[Any], float]:
        inputs, (read, mask) = batch.inputs, read_sources(model, batch)
        hidden = _decode(model, model.shared(inputs["decoder_input_ids"]), read, mask)
        head = head_for(model.lm_head.weight, inputs.get("id_tokens"))
        loss = summed_loss(hidden, head, inputs["scored"], inputs["labels"])
        return self._generate(model, read, batch), loss.item()

    def infer(self, model: PreTrainedModel, batch: Batch) -> list[dict[str, Any]]:
        return [
            {"text": text} for text in self._generate(model, read_sources(model, batch)[0], batch)
        ]

    def _generate(self, model: PreTrainedModel, read: Tensor, batch: Batch) -> list[Any]:
        mask, saved = batch.inputs["attention_mask"], model.generation_config.max_new_tokens
        limits = [
            Limit.of(source, self.saved.longest_target, saved, self.spec.max_tokens)
            for source in mask.sum(dim=1).tolist()
        ]
        answers = generate(model, read, mask, limits, self.pair_tokenizer.end)
        for at, (_, warning) in enumerate(answers):
            if warning:
                batch.warn(at, warning)
        return self.texts_of([row for row, _ in answers])

    def texts_of(self, rows: list[list[int]]) -> list[str]:
        """Sentinels such as <extra_id_0> stay, so that they can be counted and explained."""
        tokenizer = self.pair_tokenizer.tokenizer
        silent = {tokenizer.token_id(name) for name in ("<pad>", "<unk>")}
        words = [[token for token in row if token not in silent] for row in rows]
        return [text.strip() for text in tokenizer.decode(words)]

    def save_without_weights(self, model: PreTrainedModel, folder: Path) -> None:
        # As published. Other runtimes believe this flag, and would drop a separate head.
        tied = model.lm_head.weight is model.shared.weight
        save_without_weights(model, folder, tie_word_embeddings=tied)
        self._saved_tokenizer().save_pretrained(folder)
        replace(self.saved, max_new_tokens=model.generation_config.max_new_tokens).write(folder)

    def _saved_tokenizer(self) -> Any:
        """T5's own class would turn the byte fallback off again each time that it is loaded."""
        ours, limit = self.pair_tokenizer.tokenizer, self.saved.max_source_tokens
        stock = AutoTokenizer.from_pretrained(self.files.folder(), model_max_length=limit)
        if not (
            isinstance(ours, FastTokenizer) and (ours.falls_back_to_bytes or self.saved.kept_tokens)
        ):
            return stock
        return TokenizersBackend(
            tokenizer_object=Tokenizer.from_str(ours.definition),
            model_max_length=limit,
            model_input_names=stock.model_input_names,
            **stock.special_tokens_map,
        )
