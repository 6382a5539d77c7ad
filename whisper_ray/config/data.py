"""The keys that say what is read, and how."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Discriminator, Field, PositiveFloat, Tag

from whisper_ray.config.fields import (
    Auto,
    CorpusPath,
    ModelName,
    PathOrUri,
    Section,
    Share,
    known_encoding,
)


class Reading(Section):
    """How a corpus is read. Under `data` these hold for all; each corpus may have its own."""

    language: str | None = None
    """The spoken language, as a code or an English name. Unset: each row's own."""
    audio_root: PathOrUri | None = None
    """The folder that relative audio paths start from. Unset: the table's, or its `clips/`."""
    audio_column: str | None = None
    """The column of audio paths, by name or by number from 1. Unset: inferred."""
    text_column: str | None = None
    """The column of transcripts, or the tiers of a TextGrid."""
    start_column: str | None = None
    """The column of the times at which segments start. Unset: inferred."""
    end_column: str | None = None
    """The column of the times at which they end."""
    units_per_second: PositiveFloat | None = None
    """For times that do not name their unit: 1000 for ms, or a rate of samples or frames."""
    whole_files: bool = False
    """Each row of a table is its whole audio file, whatever columns look like times."""
    source_column: str | None = None
    """The column that a text model reads; of line-aligned files, the language."""
    target_column: str | None = None
    """The column that a text model writes."""
    header: bool | Auto = "auto"
    """Whether a CSV or TSV file starts with column names."""
    encoding: Annotated[str, AfterValidator(known_encoding)] | None = None
    """The encoding of tables that are neither UTF-8 nor UTF-16, such as `cp1252`."""
    translate: bool = False
    """The text is an English translation of the speech, and not its transcript."""
    no_speech: bool = False
    """A row with an empty transcript holds no speech, and is trained and scored as such."""
    score_model_labels: bool = False
    """Let rows that are marked `model_labelled` be evaluation rows too."""
    config: str | None = None
    """Which config of a Hugging Face dataset, such as a language."""
    split: str | None = None
    """Which split of a folder or dataset. Unset: `train`, or the first of `dev`, `test` and kin."""


class Corpus(Reading):
    path: CorpusPath
    weight: PositiveFloat | None = None


Corpora = Annotated[
    Annotated[CorpusPath, Tag("one")] | Annotated[list[Corpus], Field(min_length=1), Tag("many")],
    Discriminator(lambda value: "many" if isinstance(value, list) else "one"),
]


class DataConfig(Reading):
    train: Corpora | None = None
    """A file, folder, URI or Hub id, in any format; or [several](data.md#several-corpora)."""
    eval: Corpora | None = None
    """The same, for evaluation."""
    input: Corpora | None = None
    """What `predict` and `label` read: an audio file, a folder of them, or any corpus."""
    max_rejected: Share = 0.1
    """The share of a corpus's rows that may be unusable before the run is refused."""
    min_votes: int | None = None
    """Train only on rows whose `up_votes` exceed their `down_votes` by this many."""
    min_seconds: PositiveFloat | None = None
    """Train only on clips at least this long."""
    max_seconds: PositiveFloat | None = None
    """Train only on clips at most this long."""
    exclude: PathOrUri | None = None
    """A list of rows to leave out of training, such as the `suspects.jsonl` that `check` writes."""
    long_form: Share = 0.5
    """The share of aligned segments that are trained with their neighbours, as they were spoken."""
    prepared: PathOrUri | None = None
    """Where alignments and generated queries are kept. A run sets it to its own `prepared/`."""
    drop_overlap: list[Literal["audio", "text", "speaker"]] | None = None
    """What a training row may not share with evaluation. Unset: its audio, or its source."""
    eval_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """In place of `data.eval`, hold out about this share of `data.train`, by whole speakers."""
    split_seed: int = 0
    """Decides which speakers those are."""
    cache: bool = True
    """Keep each corpus's index in `~/.cache/whisper-ray`, and use it until the corpus changes."""

    def corpora(
        self, split: Literal["train", "eval", "input"]
    ) -> list[tuple[Corpus, "DataConfig"]]:
        """Each one, with the settings that it is read under."""
        given = getattr(self, split) or []
        listed = [Corpus(path=given)] if isinstance(given, str) else given
        own = (c.model_dump(exclude_unset=True, exclude={"path", "weight"}) for c in listed)
        data = self.as_a(Unlabelled) if split == "input" else self
        return [(c, data.model_copy(update=keys)) for c, keys in zip(listed, own, strict=True)]

    def as_a(self, kind: type["DataConfig"]) -> "DataConfig":
        return kind.model_construct(self.model_fields_set, **dict(self))

    @property
    def has_eval(self) -> bool:
        return bool(self.eval or self.eval_share)

    @property
    def needs_targets(self) -> bool:
        return True

    @property
    def reads_targets(self) -> bool:
        return self.needs_targets


class Unlabelled(DataConfig):
    @property
    def needs_targets(self) -> bool:
        return False


class Recordings(Unlabelled):
    """For `label`, where a recording may have a transcript."""

    @property
    def reads_targets(self) -> bool:
        return True


class AugmentConfig(Section):
    speed: Annotated[float, Field(ge=0, le=0.5)] = 0
    """Play each clip up to this share faster or slower, as in 0.1. Its pitch moves too."""
    gain_db: Annotated[float, Field(ge=0, le=40)] = 0
    """Make each clip up to this much louder or quieter."""
    noise: Share = 0
    """The share of clips that get noise."""
    snr_db: float = 10
    """The lowest ratio of speech to that noise. The highest is 20 dB more."""
    noise_folder: PathOrUri | None = None
    """Recordings to take the noise from. Unset: it is made, from white to brown."""
    time_masks: Share = 0
    """SpecAugment: about this share of each clip's frames is blanked, in spans of 0.1 s."""
    frequency_masks: Share = 0
    """SpecAugment: about this share of its mel bins, in bands of 8."""

    @property
    def is_on(self) -> bool:
        return any((self.speed, self.gain_db, self.noise, self.time_masks, self.frequency_masks))


class CheckConfig(Section):
    deep: bool = False
    """Decode all the audio, to find silence, clipping, damage and copies."""
    labels: bool = False
    """Have `model` listen to every clip, and rank the transcripts by how doubtful they are."""
    to: PathOrUri | None = None
    """The folder for its lists and its page. Unset: a temporary one."""


class LabelConfig(Section):
    min_score: Share | Auto = "auto"
    """The score that a model-labelled row needs. `auto` [keeps the surest 55%](labelling.md)."""
    model: ModelName | None = None
    """The Whisper model with which `train` and `tune` align long recordings. Unset: `model`."""
