"""Small models and corpora. Their tokenizers are real; their weights are random.

torch, transformers and Ray are imported where they are used, so that unit tests start without them.
"""

import csv
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

import whisper_ray
from whisper_ray.checkpoints.manifest import Checkpoint
from whisper_ray.config import DataConfig, load_config
from whisper_ray.hub import ModelFiles
from whisper_ray.job.feeds import in_process
from whisper_ray.job.specs import task_of, task_spec
from whisper_ray.metrics import scores_of, transcription_tallies
from whisper_ray.metrics.normalisers import as_spoken
from whisper_ray.runs.events import ShardWritten
from whisper_ray.storage import RunFolder
from whisper_ray.storage.run_folder import checkpoint_folder
from whisper_ray.tasks import tasks_for
from whisper_ray.tasks.speech.indexer import ClipIndexer
from whisper_ray.tasks.speech.windows import Capacity

WHISPER, FLAN = "openai/whisper-tiny", "google/flan-t5-small"
DEMO = Path(whisper_ray.__file__).parent / "demo_corpus"


def task_for(model, *sources):
    return task_of(load_config({"model": model}, *sources))


def speech_index(path, **data):
    return ClipIndexer("train", Capacity(), vocabulary=None).index(path, DataConfig(**data), None)


def demo_clips(count, split="train"):
    with (DEMO / f"{split}.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))[:count]
    return [{"path": str(DEMO / row["path"]), "text": row["text"]} for row in rows]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_tone(path, seconds=1.0, rate=16_000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    time = np.arange(round(seconds * rate)) / rate
    soundfile.write(path, 0.5 * np.sin(2 * np.pi * 440 * time), rate, **options)
    return path


def tensors(batch):
    import torch

    return {name: torch.from_numpy(array) for name, array in batch.inputs.items()}


def stock_labels(inputs):
    """A pass's labels as transformers takes them: a matrix, with -100 for padding."""
    import torch

    labels = torch.full_like(inputs["decoder_input_ids"], -100)
    labels.view(-1)[inputs["scored"]] = inputs["labels"]
    return labels


def make_whisper(folder, **changes):
    import torch
    import transformers as hf

    real = ModelFiles.find(WHISPER).folder()
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    shape = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()}
    torch.manual_seed(0)
    config = hf.WhisperConfig.from_pretrained(real, d_model=16, dropout=0.1, **shape, **changes)
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config = hf.GenerationConfig.from_pretrained(real, max_length=12)
    model.save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(real).save_pretrained(folder)
    return folder


def make_t5(folder, family="mt5", separate_head=True, tokenizer=None, layers=2):
    """In the published layout: a .bin file with every key, and a config that says "not tied"."""
    import torch
    import transformers as hf

    tokenizer = tokenizer or hf.AutoTokenizer.from_pretrained(ModelFiles.find(FLAN).folder())
    shape = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": layers, "num_heads": 2}
    shape |= {"vocab_size": len(tokenizer), "decoder_start_token_id": 0}
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(family, **shape)
    weights = hf.AutoModelForSeq2SeqLM.from_config(config).state_dict()
    if separate_head:  # a transposed view, as converted checkpoints have
        weights["lm_head.weight"] = 0.1 * torch.randn(16, len(tokenizer)).T
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(weights, folder / "pytorch_model.bin")
    published = {"model_type": family, "tie_word_embeddings": not separate_head, **shape}
    (folder / "config.json").write_text(json.dumps(published))
    tokenizer.save_pretrained(folder)
    ending = {"min_new_tokens": 12, "sequence_bias": [[[1], 100.0]]}  # or it would never stop
    ids = {"decoder_start_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}
    hf.GenerationConfig(**ids, **ending).save_pretrained(folder)
    return folder


def sentence_pairs(count):
    """Lengths vary widely, so that grouping and weighting by tokens matter."""
    texts = [clip["text"] for clip in demo_clips(count + 12)]
    return [
        {
            "source": " ".join(texts[n : n + 1 + n % 3 * 5]),
            "target": " ".join(texts[n : n + 1 + n % 2]),
        }
        for n in range(count)
    ]


def saved_weights(folder):
    import transformers as hf

    config = hf.AutoConfig.from_pretrained(folder)
    is_whisper = config.model_type == "whisper"
    model_class = hf.WhisperForConditionalGeneration if is_whisper else hf.AutoModelForSeq2SeqLM
    return model_class.from_pretrained(folder, use_kernels=False).state_dict()


def largest_gap(weights, others):
    assert weights.keys() == others.keys()
    return max(float((weights[name] - others[name]).abs().max()) for name in weights)


def save(model, task, folder):
    """Through the product's own export. The folder that it returns is the model's."""
    from whisper_ray.checkpoints.saved_model import save_model

    weights, run = dict(model.named_parameters()), RunFolder(folder)
    save_model(task, task.model, weights.__getitem__, run, 1)
    return run.model


def descendants(parent, title):
    found = []
    for child in parent.children(recursive=True):
        with suppress(psutil.Error):  # it has just ended
            found += [child] * (title in " ".join(child.cmdline()[:1]))
    return found


def checkpoint_at(step, job, events):
    (written,) = (e for e in events if isinstance(e, ShardWritten) and e.step == step)
    folder = checkpoint_folder(job.folder.checkpoints, step)
    return Checkpoint(folder, step, written.counters, [written.shard])


def training_without_ray(monkeypatch):
    """The driver and the loop are real, and share this process."""
    from whisper_ray.launch.launcher import Launcher
    from whisper_ray.training import bare, loop

    def run_here(launcher, supervisor):
        context = bare.alone()

        def report(event):
            supervisor(event)
            context.request = int(getattr(supervisor, "wants_to_finish", False))  # not in 0.1

        loop.run(supervisor.next_job(None), context, in_process, report)

    for name in ("start_early", "start_ray_early"):  # 0.1 has only the first
        monkeypatch.setattr(Launcher, name, lambda *_: None, raising=False)
    monkeypatch.setattr(Launcher, "run", run_here)
    monkeypatch.setenv("RAY_ADDRESS", "local")


def cost_model_for(shape, config):
    task, *_ = tasks_for(shape, config.model, config.task)
    return task.cost_model(shape, task_spec(config))


def transcription_scores(references, hypotheses):
    normalised = list(map(as_spoken, references, hypotheses))
    return scores_of(transcription_tallies(references, hypotheses, normalised))
