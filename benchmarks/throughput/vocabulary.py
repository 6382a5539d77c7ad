"""What mT5-small's vocabulary costs an update: whole and trimmed, and in retrieval.

python -m benchmarks.throughput.vocabulary PAIRS DOCUMENTS COMMIT

The model has mT5-small's shape and random weights. Its vocabulary is flan-t5-small's, with bytes,
filled up with entries that no text uses. The first update is not timed.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import torch
import transformers as hf

from benchmarks.harness.measure import print_table, run_updates
from benchmarks.harness.releases import ROOT, checked_out
from whisper_ray.hub import ModelFiles
from whisper_ray.tasks.published_shapes import PUBLISHED

_STEPS = 5


def random_mt5(folder: Path) -> Path:
    shape = dict(PUBLISHED["google/mt5-small"])
    stored = ModelFiles.find("google/flan-t5-small").read_json("tokenizer.json")
    pieces = [tuple(entry) for entry in stored["model"]["vocab"][:32_000]]
    pieces += [(f"<0x{byte:02X}>", 0.0) for byte in range(256)]
    pieces += [(f"\ue000{n}", -20.0) for n in range(shape["vocab_size"] - len(pieces))]
    hf.T5Tokenizer(pieces, extra_ids=0).save_pretrained(folder)
    config = hf.AutoConfig.for_model(shape.pop("model_type"), decoder_start_token_id=0, **shape)
    model = hf.AutoModelForSeq2SeqLM.from_config(config)
    weights = model.state_dict() | {"lm_head.weight": torch.randn_like(model.shared.weight) / 20}
    torch.save(weights, folder / "pytorch_model.bin")
    published = PUBLISHED["google/mt5-small"] | {"tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(published | {"decoder_start_token_id": 0}))
    return folder


def main(pairs: str, documents: str, commit: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        model, release = (
            random_mt5((scratch := Path(name)) / "mt5"),
            checked_out(commit, scratch / "old"),
        )
        text, index = f"data.train={pairs}", f"data.train={documents}"
        jobs = {
            "text, whole vocabulary": (ROOT, text),
            "text, `text.vocabulary=32000`": (ROOT, text, "text.vocabulary=32000"),
            f"retrieval, by {commit}": (release, index),
            "retrieval, on the same rows": (ROOT, index, "retrieval.queries_per_word=0"),
            "retrieval, on made queries (the default)": (ROOT, index),
        }
        rows = []
        for number, (title, (code, *words)) in enumerate(jobs.items()):
            output = scratch / f"run-{number}"
            command = [
                "whisper_ray",
                "train",
                f"model={model}",
                f"output={output}",
                "checkpoint.keep=0",
            ]
            variables = {"PYTHONPATH": str(code), "PYTHONSAFEPATH": "1"}
            lines = run_updates([*command, *words], output / "metrics.jsonl", _STEPS, variables)
            seconds, held = (
                median(line["seconds"] for line in lines[1:]),
                max(line["host_gib"] for line in lines),
            )
            rows.append([title, f"{seconds:.2f}", f"{held:.2f}"])
    print_table(["an update of 16", "seconds", "the worker's GiB"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
