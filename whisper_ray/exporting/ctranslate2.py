"""Exports for CTranslate2, which faster-whisper runs on."""

import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import transformers as hf

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.errors import UserError
from whisper_ray.exporting.probe import Probe
from whisper_ray.tasks.base import Task
from whisper_ray.tasks.speech.decoding.attention import alignment_heads

LIBRARY = "ctranslate2"

# Without them faster-whisper assumes 80 mel bins, and fetches whisper-tiny's tokenizer.
_GO_ALONG = (
    "generation_config.json",  # the record of its language and task
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "whisper_ray.json",
)


def require(task: Task, quantization: str) -> None:
    if not find_spec("ctranslate2"):
        raise UserError("That format needs CTranslate2. Install whisper-ray's [ctranslate2] extra.")
    if task.ranks_documents:
        raise UserError("CTranslate2 cannot keep to a list of document ids. Use export.format=hf.")


def write(task: Task, source: Path, folder: Path, quantization: str) -> None:
    from ctranslate2.converters import TransformersConverter

    network = task.network()

    class Converter(TransformersConverter):
        def load_model(self, *arguments: Any, **options: Any) -> Any:
            model = network.load(source).float()  # its own way can tie a separate head
            if task.reads_audio:  # a pruned model keeps its parent's list, and would crash
                model.generation_config.alignment_heads = alignment_heads(model)
            return model

    with tempfile.TemporaryDirectory(prefix="whisper-ray-") as scratch:
        network.save_without_weights(network.load(source), Path(scratch))
        Converter(scratch).convert(str(folder), quantization=quantization, force=True)
        for file in (Path(scratch, name) for name in _GO_ALONG):
            if file.exists():
                shutil.copy(file, folder)


def outputs(probe: Probe, folder: Path) -> dict[Any, np.ndarray]:
    """Log-probabilities at each of the target's positions, from the folder's own files."""
    import ctranslate2

    labels = probe.labels
    if not probe.reads_audio:
        tokenizer = hf.AutoTokenizer.from_pretrained(folder)
        source, target = (
            [tokenizer.convert_ids_to_tokens(ids)]
            for ids in (probe.inputs["input_ids"][0].tolist(), labels[:-1])
        )
        (scored,) = ctranslate2.Translator(str(folder), compute_type="float32").score_batch(
            source, target
        )
        return {
            (at, label): np.array(p)
            for at, (label, p) in enumerate(zip(labels, scored.log_probs, strict=True))
        }
    extractor = hf.WhisperFeatureExtractor.from_pretrained(folder)
    features = extractor(probe.sound, sampling_rate=SAMPLE_RATE).input_features
    model = ctranslate2.models.Whisper(str(folder), compute_type="float32")
    heard = model.encode(ctranslate2.StorageView.from_array(np.ascontiguousarray(features)))
    prompt = probe.inputs["decoder_input_ids"][0].tolist()
    (result,) = model.generate(
        heard,
        [prompt],
        beam_size=1,
        max_length=2 * len(prompt) + 2,
        suppress_blank=False,
        suppress_tokens=[],
        return_logits_vocab=True,
    )
    # The words in a prompt are forced, and each of them has its logits too.
    places = range(probe.inputs["prefixes"].shape[1] + 1, len(prompt))
    steps = zip(places, (np.array(logits).ravel() for logits in result.logits[0]), strict=False)
    return {at: logits - np.logaddexp.reduce(logits) for at, logits in steps}


def usage(task: Task) -> str:
    if task.reads_audio:
        told = "".join(f", {key}={value!r}" for key, value in task.prompt_settings().items())
        return (
            "from faster_whisper import WhisperModel\n\n"
            f'segments, _ = WhisperModel(FOLDER).transcribe("talk.wav"{told})\n'
            'print("".join(segment.text for segment in segments))'
        )
    return (
        "import ctranslate2, transformers\n\n"
        "tokenizer = transformers.AutoTokenizer.from_pretrained(FOLDER)\n"
        "source = tokenizer.convert_ids_to_tokens(tokenizer.encode(PREFIX + TEXT))\n"
        "print(ctranslate2.Translator(FOLDER).translate_batch([source])[0].hypotheses[0])"
    )
