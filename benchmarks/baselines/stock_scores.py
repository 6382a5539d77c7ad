"""Scores a saved folder with transformers alone, as the people who serve it would run it.

python -m benchmarks.baselines.stock_scores MODEL_FOLDER TABLE
"""

import json
import sys
from pathlib import Path

import sacrebleu
import torch
import transformers

from benchmarks.harness.scores import basic_scores
from whisper_ray import audio
from whisper_ray.config import load_config
from whisper_ray.job.specs import task_of

BATCH = 8


def stock_scores(folder: Path, table: Path) -> dict[str, float]:
    task = task_of(load_config({"model": folder}))
    rows = task.index(table.absolute(), "eval").table.sort_by("length").to_pylist()
    references = [row["target"] for row in rows]
    if task.reads_audio:
        pipe = transformers.pipeline("automatic-speech-recognition", str(folder))
        sounds = [audio.load(row["audio"]) for row in rows]
        heard = pipe(sounds, batch_size=BATCH)
        return basic_scores(references, [row["text"] for row in heard])

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    prefix, written = json.loads((folder / "whisper_ray.json").read_bytes())["prefix"], []
    for start in range(0, len(rows), BATCH):
        sources = [prefix + row["source"] for row in rows[start : start + BATCH]]
        with torch.no_grad():
            inputs = tokenizer(sources, padding=True, truncation=True, return_tensors="pt")
            written += tokenizer.batch_decode(model.generate(**inputs), skip_special_tokens=True)
    return {
        "chrf": sacrebleu.corpus_chrf(written, [references]).score,
        "bleu": sacrebleu.corpus_bleu(written, [references]).score,
    }


if __name__ == "__main__":
    print(json.dumps(stock_scores(Path(sys.argv[1]), Path(sys.argv[2]))))
