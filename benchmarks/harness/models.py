"""Makes a Whisper model of a published shape, with no download of its weights."""

from pathlib import Path

import torch
import transformers as hf

from whisper_ray.hub import ModelFiles
from whisper_ray.tasks.published_shapes import PUBLISHED


def random_model(name: str, folder: Path) -> str:
    """Weights do not change an update's time, so a shape is enough to measure it."""
    tiny = ModelFiles("openai/whisper-tiny").folder()
    config = hf.WhisperConfig.from_pretrained(tiny, **PUBLISHED[name])
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = hf.WhisperForConditionalGeneration(config).half().cpu()
    torch.cuda.empty_cache()
    model.generation_config = hf.GenerationConfig.from_pretrained(tiny)
    model.save_pretrained(folder)
    extractor = hf.WhisperFeatureExtractor(feature_size=config.num_mel_bins)
    hf.WhisperProcessor(extractor, hf.AutoTokenizer.from_pretrained(tiny)).save_pretrained(folder)
    return str(folder)
