"""The torch side of a generative index."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from torch import Tensor
from transformers import PreTrainedModel

from whisper_ray.hub.names import files_in
from whisper_ray.storage.run_folder import BM25_FILES
from whisper_ray.tasks.base import Batch
from whisper_ray.tasks.retrieval.bm25 import Bm25
from whisper_ray.tasks.retrieval.search import rank_documents
from whisper_ray.tasks.retrieval.trie import Trie
from whisper_ray.tasks.text.network import T5Network, read_sources


@dataclass(frozen=True)
class RetrievalNetwork(T5Network):
    trie: Trie
    documents: pa.Table | None
    """None if the model is used as it was saved."""

    def infer(self, model: PreTrainedModel, batch: Batch) -> list[dict[str, Any]]:
        self._generate(model, read_sources(model, batch)[0], batch)
        rows = (batch.details[at] for at in range(len(batch.details)))
        return [{"text": row["ranking"][0]["id"], **row} for row in rows]

    def _generate(self, model: PreTrainedModel, read: Tensor, batch: Batch) -> list[Any]:
        mask, tokens = batch.inputs["attention_mask"], batch.inputs.get("id_tokens")
        found = rank_documents(model, read, mask, self.trie, self.spec.documents_ranked, tokens)
        for at, ranking in enumerate(found):
            batch.details[at] = {"ranking": [{"id": name, "score": s} for s, name in ranking]}
        return [[name for _, name in ranking] for ranking in found]

    def save_without_weights(self, model: PreTrainedModel, folder: Path) -> None:
        super().save_without_weights(model, folder)
        if self.documents is not None:
            return Bm25.of(self.documents).save(folder)
        for file in files_in(self.files.fetch(BM25_FILES), BM25_FILES):
            shutil.copyfile(file, folder / file.name)
        return None
