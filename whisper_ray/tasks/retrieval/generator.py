"""A model that asks questions of a passage, as doc2query and DSI-QG do."""

import math

from whisper_ray.data.index import Index
from whisper_ray.data.rows import Pair
from whisper_ray.tasks.base import Network
from whisper_ray.tasks.retrieval.documents import WORD, documents_in
from whisper_ray.tasks.text.measure import measure_corpus
from whisper_ray.tasks.text.task import TextTask

_PASSAGE_WORDS = 200  # which such models read whole


class QueryGenerator(TextTask):
    def passages(self, training: Index) -> Index:
        """All of each document, in even parts. Each one's `id` is its document's."""
        rows = documents_in(training).to_batches(2**10)
        texts = (
            (row["id"], p)
            for batch in rows
            for row in batch.to_pylist()
            for p in _parts(row["text"])
        )
        pairs = (Pair(line, name, text) for line, (name, text) in enumerate(texts, 1))
        limits = self.pair_tokenizer.limits
        return measure_corpus(training.path, pairs, self.pair_tokenizer, limits, (), 1, None)

    def network(self) -> Network:
        from whisper_ray.tasks.retrieval.sampling import SamplingNetwork

        count, seed = self.spec.retrieval.generated, self.spec.trainable.seed
        return SamplingNetwork(
            self.model, self.spec.network, self.pair_tokenizer, self.saved, count, seed
        )


def _parts(text: str) -> list[str]:
    starts = [word.start() for word in WORD.finditer(text)] or [0]
    count = math.ceil(len(starts) / _PASSAGE_WORDS)
    cuts = [starts[len(starts) * number // count] for number in range(count)]
    return [text[start:end].strip() for start, end in zip(cuts, [*cuts[1:], None], strict=True)]
