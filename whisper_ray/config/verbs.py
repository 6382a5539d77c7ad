"""Which keys each verb reads, and what its help shows of them."""

from typing import NamedTuple

_READING = ("data.", "task", "model")
_RUNNING = ("workers", "device", "train.precision", "train.check_memory", "train.max_restarts")
_DECODING = (
    *_READING,
    *_RUNNING,
    "output",
    "decode.",
    "text.",
    "retrieval.",
    "skills.blend",
    "eval.",
)
_TRAINING = (
    *_DECODING,
    *("overwrite", "train.", "speech.", "skills.", "augment.", "lora.", "zero.", "label.model"),
    *("checkpoint.", "report.", "mlflow."),
)
_ONLY_TO_TRAIN = ("data.train", "data.eval", "data.min_", "data.max_seconds", "data.exclude")


class Verb(NamedTuple):
    main_keys: tuple[str, ...]
    examples: tuple[str, str]
    reads: tuple[str, ...]
    but: tuple[str, ...] = ("data.input",)
    """Both are keys, or how some begin."""

    def has(self, key: str) -> bool:
        return key.startswith(self.reads) and not key.startswith(self.but)


_CORPUS = ("model", "data.train", "data.eval", "data.language")
_LENGTH = ("train.epochs", "train.batch_size", "train.learning_rate")
VERBS = {
    "demo": Verb(("output", *_LENGTH), ("", "output=runs/demo-2 train.epochs=3"), _TRAINING),
    "check": Verb(
        (*_CORPUS, "check.deep", "check.labels", "check.to"),
        (
            "data.train=cv-corpus/fa",
            "model=openai/whisper-small data.train=train.tsv check.labels=true check.to=audit",
        ),
        (*_DECODING, "check.", "speech.", "train.batch_size", "train.seed", "report."),
        ("data.input", "output"),
    ),
    "label": Verb(
        (
            "model",
            "data.input",
            "output",
            "data.language",
            "label.min_score",
            "workers",
            "overwrite",
        ),
        (
            "model=openai/whisper-small talks/ output=labels/talks",
            "model=openai/whisper-large-v3 calls.tsv data.language=de output=labels/calls",
        ),
        (*_DECODING, "overwrite", "label.min_score", "report."),
        (*_ONLY_TO_TRAIN, "text.", "retrieval."),
    ),
    "plan": Verb(
        (
            "model",
            "data.train",
            "train.batch_size",
            "lora.rank",
            "hardware.gpu",
            "hardware.gpus",
            "hardware.host_gib",
        ),
        ("model=openai/whisper-large-v3 hardware.gpu=t4", "job.yaml"),
        (*_TRAINING, "hardware."),
    ),
    "train": Verb(
        (*_CORPUS, "output", *_LENGTH, "eval.every", "lora.rank", "workers", "overwrite"),
        (
            "model=openai/whisper-small data.train=train.tsv data.eval=dev.tsv output=runs/fa",
            "job.yaml train.epochs=5",
        ),
        _TRAINING,
    ),
    "tune": Verb(
        (*_CORPUS, "output", "train.epochs", "tune.space", "tune.trials", "tune.minutes"),
        (
            "job.yaml output=runs/sweep",
            "job.yaml tune.space.train.batch_size=8,16,32 tune.trials=6",
        ),
        (*_TRAINING, "tune."),
    ),
    "evaluate": Verb(
        (
            "model",
            "data.eval",
            "data.language",
            "output",
            "eval.against",
            "eval.beams",
            "eval.normaliser",
        ),
        (
            "model=runs/fa data.eval=test.tsv",
            "model=runs/fa data.eval=test.tsv eval.against=openai/whisper-small output=scores",
        ),
        (*_DECODING, "report."),
    ),
    "predict": Verb(
        (
            "model",
            "data.input",
            "output",
            "data.language",
            "predict.format",
            "predict.words",
            "decode.prompt",
            "retrieval.fuse",
        ),
        ("model=runs/fa talk.wav", "model=runs/fa talk.mp4 predict.words=true output=talk.srt"),
        (*_DECODING, "overwrite", "predict."),
        _ONLY_TO_TRAIN[1:],
    ),
    "export": Verb(
        ("model", "export.to", "export.format", "export.quantization", "export.push_to"),
        (
            "model=runs/fa output=models/fa",
            "model=runs/fa output=models/fa-cpp export.format=ggml export.quantization=q8_0",
        ),
        ("model", "output", "export.", "skills.blend", "eval.beams"),
    ),
    "doctor": Verb(("device", "workers"), ("", "device=cuda workers=4"), ("device", "workers")),
}
