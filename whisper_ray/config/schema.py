"""Every config key, with its type, default and meaning. Those of the data are in `data.py`."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from whisper_ray.config.data import AugmentConfig, CheckConfig, DataConfig, LabelConfig
from whisper_ray.config.fields import Auto, Count, Few, ModelName, PathOrUri, Section, Share, Size
from whisper_ray.config.limits import MOST_VALUES


class TrainConfig(Section):
    epochs: float = Field(default=3, gt=0, le=10**6)
    """Passes over the corpus."""
    max_steps: Count | None = None
    """The number of updates. If set, it replaces `train.epochs`."""
    batch_size: Size = 16
    """Examples in one update, over all workers."""
    micro_batch_size: Size | Auto = "auto"
    """The most rows (windows, for speech) in one pass of one worker."""
    micro_batch_tokens: Count | Auto = "auto"
    """The most source and target positions in one pass, padding included."""
    accumulation: Size | Auto = "auto"
    """The fewest passes that a worker makes in an update, where it has that many rows."""
    cuda_graphs: bool | Auto = False
    """[Replay passes as CUDA graphs](gpu.md#cuda-graphs). `auto`: where Python lags the card."""
    learning_rate: PositiveFloat | Auto = "auto"
    """[AdamW's peak rate](speech.md#the-learning-rate). `auto` suits the model and the run."""
    relative_rates: bool | Auto = "auto"
    """Scale each tensor's rate [by its weights' size](retrieval.md). `auto`: for retrieval."""
    warmup: Share = 0.1
    """The share of the updates over which the rate rises to its peak."""
    decay: Literal["auto", "linear", "cosine", "constant"] = "auto"
    """How the rate falls. `auto` is `linear`, but `constant` for retrieval with no made queries."""
    weight_decay: float = Field(default=0.0, ge=0)
    """AdamW's decay of matrices. Biases and norms never decay."""
    max_grad_norm: float = Field(default=1.0, ge=0)
    """The gradient's norm is clipped to this; 0 turns clipping off."""
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Unset: the model's own."""
    freeze_encoder: bool = False
    """Train the decoder alone. In a T5 model the input embedding is frozen too."""
    gradient_checkpointing: bool | Auto = "auto"
    """Recompute activations in the backward pass: far less memory, about a third more time."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 where the device has it; else fp16 for Whisper on a GPU, or fp32."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Decides the order of the examples, their packing and dropout."""
    check_memory: bool = True
    """Refuse a job that the plan says cannot fit. If false, it is tried all the same."""
    max_restarts: int = Field(default=10, ge=0)
    """How often one command replaces lost workers before it gives up."""


class LoraConfig(Section):
    rank: Few | None = None
    """Train adapters of this rank, and no other weight. Unset: a full fine-tune."""
    alpha: PositiveFloat | None = None
    """An adapter's output is scaled by alpha / rank. Unset: twice the rank."""
    targets: Literal["all", "attention"] = "all"
    """The linear layers that get adapters. The output head never does."""


class SpeechConfig(Section):
    layout: Literal["auto", "pad", "pack", "trim"] = "auto"
    """How clips fill the encoder's 30 s window. `auto` is `pack`."""
    timestamps: Share = 0.5
    """The share of windows whose labels carry timestamps."""
    lone: Share = 0.1
    """With `pack`, the share of updates in which one clip has a window to itself."""
    crop: Auto | bool | Annotated[int, Field(ge=5, le=29)] = "auto"
    """With `pack`, [shorten windows](speech.md#cropping) to these seconds. `auto` is 10."""
    align: bool = True
    """[Align](labelling.md) a training row that lasts over 30 s. If false, it is rejected."""
    pack_within: Size = 256
    """A larger update is cut into groups of so many clips, so that no worker lays out all of it."""


class SkillsConfig(Section):
    keep: bool = True
    """Train Whisper so that it [forgets nothing](skills.md). `false` turns off all but `probe`."""
    no_speech: Share = 0.15
    """Windows of made sounds that are trained as no speech, for each window of speech."""
    prompts: Share = 0.3
    """The share of windows that follow other text, as a prompt."""
    trim: bool = True
    """Cut clips' silent edges, time the speech alone, and put pauses of any length between."""
    noise: Share = 0.3
    """With `trim`, the share of windows that have made sounds in their pauses, or are quiet."""
    language: Literal["auto", "hold", "learn"] = "auto"
    """Whether detection stays as it was. `auto` learns several languages, or a new one."""
    freeze_embedding: bool | Auto = "auto"
    """Leave the token embedding as it is. `auto`: unless tokens were added to the model."""
    freeze_layers: Annotated[float, Field(ge=0, lt=1)] = 0.25
    """The share of the encoder's layers, from its input, that stay as they are. Not for LoRA."""
    project: bool = True
    """[Keep gradients out of](skills.md#projection) what all languages share. Not for LoRA."""
    blend: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The share of its change that a saved model keeps."""
    probe: bool = True
    """After training, measure the skills of the base model and of the tuned one."""


class DecodeConfig(Section):
    vad: bool = True
    """Skip what is not speech, as a voice activity detector and the model judge it."""
    retries: int = Field(default=3, ge=0, le=10)
    """How often a window that loops is decoded again, by sampling. An unsure one gets one try."""
    beams: Few = 5
    """The fewest beams for a recording that is longer than a window, unless `eval.beams` is set."""
    prompt: Annotated[str, Field(max_length=10**4)] | None = None
    """Text that Whisper reads before every window, such as names to spell or a style to follow."""


class TextConfig(Section):
    prefix: str | None = None
    """Put before every source, exactly as written. Unset: the tuned model's own, or none."""
    max_source_tokens: Annotated[int, Field(ge=2, le=10**9)] | None = None
    """Longer sources are cut, and counted. Unset: the model's own, or 512 (2,048 in use)."""
    max_target_tokens: int = Field(default=512, ge=2, le=10**9)
    """Longer targets are cut in training, and counted. Scores use the whole target."""
    byte_fallback: bool = True
    """Spell a rare character in bytes, where the vocabulary has them, as mT5's does."""
    vocabulary: Annotated[int, Field(ge=100, le=10**7)] | None = None
    """[Trim the vocabulary](text.md#a-smaller-vocabulary) to so many entries. Unset: keep all."""
    max_unknown: Share = 0.1
    """The share of tokens that the vocabulary may lack before the corpus is refused."""


class RetrievalConfig(Section):
    beams: int = Field(default=10, ge=10, le=10**4)
    """Documents ranked for each query. MRR counts none beyond them."""
    queries_per_word: Annotated[float, Field(ge=0, le=100)] | Auto = "auto"
    """Spans and keywords drawn in an epoch, for each word of a document. `auto` is up to 0.25."""
    generator: ModelName | None = None
    """A T5 model that writes questions about a passage, to train on as well. Unset: none."""
    generator_prefix: str | None = None
    """Put before each passage that it reads, such as an instruction."""
    generated: Few = 10
    """The queries that it writes for each passage of up to 200 words."""
    ids: Literal["auto", "words", "given"] = "auto"
    """What the model writes: a document's most telling `words`, or its id as it was `given`."""
    whole_vocabulary: bool = False
    """Score every token, and train the output head, though an id can hold only a few."""
    fuse: bool = False
    """For `predict`: rank by the model and BM25 together."""


class ZeroConfig(Section):
    stage: Annotated[int, Field(ge=0, le=3)] | Auto = "auto"
    """What workers shard: 1 the optimizer, 2 gradients too, 3 weights too; 0 nothing."""
    offload: Literal["auto", "none", "optimizer", "all"] = "auto"
    """What stays in host memory. `all` is the weights too, and needs stage 3."""
    pin_memory: bool | Auto = "auto"
    """Lock what is offloaded in place, for faster copies. `auto`: if the host has the room."""
    compile_adam: bool = True
    """With offload, build DeepSpeed's CPU Adam where a compiler can. Else torch's is used."""


class EvalConfig(Section):
    every: Count | None = None
    """Evaluate every so many updates, as well as before training and at its end."""
    at: Annotated[list[Count], Field(max_length=MOST_VALUES)] | None = None
    """Evaluate after these updates too, as in `[50, 200]`."""
    sample: Count | None = None
    """Evaluations between updates use this many rows, always the same. Unset: all."""
    metric: str | None = None
    """What makes one evaluation the best. Unset: `cer`, `chrf` or `hits_at_10`, by task."""
    keep_best: bool = True
    """After evaluations between updates, `model/` holds the best one's weights, not the last."""
    patience: Count | None = None
    """Stop after this many evaluations in a row with no gain. Unset: never."""
    max_tokens: Size | None = None
    """The most tokens generated for an example. Unset: until the model ends its answer."""
    batch_size: Size | Auto = "auto"
    """Examples that one worker generates at once. `auto`: what fits, up to 16 (128 on a GPU)."""
    on_host: bool | Auto = "auto"
    """Generate on the CPU from a bf16 copy, for a model that the device cannot hold whole."""
    beams: Few | None = None
    """Beams in generation, which the saved model keeps. Unset: the model's own, or one."""
    normaliser: Literal["auto", "basic", "english"] = "auto"
    """What WER and CER ignore. `auto` [follows each row's language](speech.md#scores)."""
    against: ModelName | None = None
    """For `evaluate`: a second model, to compare with row by row."""

    @property
    def between_updates(self) -> bool:
        return bool(self.every or self.at)


class CheckpointConfig(Section):
    every: Count | None = None
    """Checkpoint every so many updates, as well as by time and at the end."""
    minutes: PositiveFloat = 30
    """The longest time between checkpoints."""
    keep: int = Field(default=2, ge=0)
    """How many of the latest to keep. With 0, none is written, and the run cannot resume."""
    background: bool | Auto = "auto"
    """Write behind training, from a copy in host memory. `auto`: if that copy fits."""


class PredictConfig(Section):
    format: Literal["auto", "jsonl", "txt", "srt", "vtt"] = "auto"
    """`auto` follows the extension of `output`, and is otherwise `jsonl`."""
    timestamps: bool | Auto = "auto"
    """Whether clips of up to 30 s are cut into timed segments too. `auto`: for subtitles."""
    words: bool = False
    """Give each word its times, and cut subtitles at words to a readable size."""
    line_length: int = Field(default=42, ge=10, le=1000)
    """With `words`, the most characters in each of a subtitle's two lines."""
    cue_seconds: float = Field(default=7, ge=1, le=60)
    """With `words`, the longest time for which a subtitle is shown."""


class ExportConfig(Section):
    format: str = "hf"
    """`hf`, `ctranslate2` for faster-whisper, `ggml` for whisper.cpp, or `openai`."""
    to: PathOrUri | None = None
    """The folder to write. Unset: `output`."""
    quantization: Literal[
        "auto", "float32", "float16", "bfloat16", "int8", "int8_float16", "q8_0", "q5_0"
    ] = "auto"
    """[How the weights are stored](exporting.md). `auto` is `float32`, or `float16` for `ggml`."""
    push_to: ModelName | None = None
    """Then upload it to this repository of the Hub, which is made private if it is new."""


class ReportConfig(Section):
    audio: bool = True
    """Put the worst examples' recordings in `report.html`."""


class HardwareConfig(Section):
    gpu: str | None = None
    """For `plan` alone: a card that is not here, such as `t4`, `a100-80gb`, or just `48gb`."""
    gpus: Few | None = None
    """How many of them, in one machine. Unset: one."""
    host_gib: PositiveFloat | None = None
    """That machine's RAM. Unset: as much as the job needs."""


class MlflowConfig(Section):
    uri: str | None = Field(default=None, repr=False)
    """Unset: `MLFLOW_TRACKING_URI`, else `mlflow.db` beside `output`."""
    experiment: str = "whisper-ray"
    """The experiment that holds the run."""
    log_model: bool = False
    """Upload the tuned model too, in a form that `mlflow.pyfunc` serves. Of a sweep, the best."""
    register_as: str | None = None
    """Upload it, and add it to the model registry under this name."""
    log_audio: bool = False
    """Leave the recordings in MLflow's copy of the report. They are personal data."""


class Range(Section):
    min: float
    max: float
    log: bool = False
    points: Annotated[int, Field(ge=2, le=1000)] | None = None


class TuneConfig(Section):
    space: dict[str, list[Any] | Range] | None = None
    """Config keys, each with a list or `{min, max, log}`. Unset: rate, batch and accumulation."""
    trials: Size | None = None
    """How many learning curves to try. Unset: 12, or all of a grid."""
    minutes: PositiveFloat | None = None
    """After this long, over all its commands, a sweep starts nothing more and winds up."""
    search: Literal["optuna", "random", "grid"] = "optuna"
    """How the next trial's settings are chosen."""
    scheduler: Literal["asha", "none"] = "asha"
    """`asha` stops the trials that lag; `none` runs each to its end."""
    reduction: int = Field(default=3, ge=2, le=1000)
    """One in this many trials passes a rung, and each rung is this many times the one before."""
    rank_on: Literal["loss", "metric"] = "loss"
    """What rungs compare: the validation loss, or `eval.metric`, which always picks the winner."""
    parallel: Few | Auto = "auto"
    """Trials at once. `auto`: as many as fit, with a GPU or four CPUs for each worker."""


class Config(Section):
    model: ModelName | None = None
    """A Hub id or model folder. To use one, also a run folder, a checkpoint or an adapter."""
    task: str | None = None
    """`speech`, `text` or `retrieval`. Unset: inferred from the model and the data."""
    output: PathOrUri | None = None
    """The folder or URI that a verb writes. For `predict`, also a file."""
    overwrite: bool = False
    """Start again in a used `output`. Only what whisper-ray wrote there is removed."""
    workers: Few | Auto = "auto"
    """Processes that run the model. `auto`: one for each GPU or trainer node that has work."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` is `cuda` if the cluster has a GPU."""
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    speech: SpeechConfig = SpeechConfig()
    skills: SkillsConfig = SkillsConfig()
    augment: AugmentConfig = AugmentConfig()
    check: CheckConfig = CheckConfig()
    label: LabelConfig = LabelConfig()
    text: TextConfig = TextConfig()
    retrieval: RetrievalConfig = RetrievalConfig()
    lora: LoraConfig = LoraConfig()
    zero: ZeroConfig = ZeroConfig()
    eval: EvalConfig = EvalConfig()
    decode: DecodeConfig = DecodeConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    predict: PredictConfig = PredictConfig()
    export: ExportConfig = ExportConfig()
    report: ReportConfig = ReportConfig()
    hardware: HardwareConfig = HardwareConfig()
    mlflow: MlflowConfig = MlflowConfig()
    tune: TuneConfig = TuneConfig()
