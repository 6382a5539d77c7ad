"""The usual recipe: `datasets.map`, then `Seq2SeqTrainer`. It computes nothing by whisper-ray.

It takes its rows in the order given, so that it can be handed the same updates as we make.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import datasets
import soundfile
import soxr
import torch
import transformers as hf

from benchmarks.harness.clock import Clock
from whisper_ray.training.allocator import reuse_freed_memory


class Timing(hf.TrainerCallback):
    def on_train_begin(self, args, *more, **kwargs):
        self.clock = Clock(Path(args.output_dir) / "metrics.jsonl")

    def on_step_end(self, *args, **kwargs):
        self.clock.tick()


def speech(args):
    processor = hf.WhisperProcessor.from_pretrained(args.model)
    processor.tokenizer.set_prefix_tokens(language=args.language, task="transcribe")
    model = hf.WhisperForConditionalGeneration.from_pretrained(
        args.model, dtype="float32", use_kernels=False
    )
    model.generation_config.language, model.generation_config.task = args.language, "transcribe"

    def prepare(row):
        sound, rate = soundfile.read(row["path"], dtype="float32", always_2d=True)
        sound = soxr.resample(sound.mean(axis=1), rate, 16_000)
        return {
            "input_features": processor(audio=sound, sampling_rate=16_000).input_features[0],
            # With Whisper's leading space, and without the start token that the model adds.
            "labels": processor.tokenizer(" " + row["text"]).input_ids[1:],
        }

    def collate(rows):
        labels = [row["labels"] for row in rows]
        return {
            "input_features": torch.stack([row["input_features"] for row in rows]),
            "labels": torch.nn.utils.rnn.pad_sequence(labels, True, padding_value=-100),
        }

    return model, processor, prepare, collate


def text(args):
    tokenizer = hf.AutoTokenizer.from_pretrained(args.model)
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(args.model, use_kernels=False)

    def prepare(row):
        return tokenizer(
            row["source"], text_target=row["target"], truncation=True, max_length=args.max_tokens
        )

    return model, tokenizer, prepare, hf.DataCollatorForSeq2Seq(tokenizer, model)


def train(args):
    model, processor, prepare, collate = (speech if args.language else text)(args)
    rows = datasets.Dataset.from_list(list(map(json.loads, args.rows.read_bytes().splitlines())))
    (args.output / "cache").mkdir(parents=True)
    cache = str(args.output / "cache" / "features.arrow")
    rows = rows.map(prepare, remove_columns=rows.column_names, cache_file_name=cache)
    timing = Timing()
    trainer = hf.Seq2SeqTrainer(
        model,
        hf.Seq2SeqTrainingArguments(
            args.output,
            per_device_train_batch_size=args.batch_size // args.accumulation,
            gradient_accumulation_steps=args.accumulation,
            per_device_eval_batch_size=args.batch_size,
            predict_with_generate=True,
            learning_rate=args.learning_rate,
            warmup_steps=0.1,
            num_train_epochs=1,
            max_steps=args.updates,
            train_sampling_strategy="sequential",
            bf16=args.precision == "bf16",
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
        ),
        collate,
        rows.with_format("torch") if args.language else rows,
        callbacks=[timing],
    )
    if args.evaluate:
        written = trainer.predict(trainer.train_dataset).predictions
        written[written < 0] = processor.tokenizer.pad_token_id
        texts = processor.batch_decode(written, skip_special_tokens=True)
        return {"texts": [text.strip() for text in texts]}
    trainer.train()
    model.save_pretrained(args.output / "model")
    processor.save_pretrained(args.output / "model")
    return {"step_seconds": timing.clock.seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("rows", type=Path, help="JSON Lines of path and text, or source and target")
    parser.add_argument("output", type=Path)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--accumulation", type=int, default=1, help="passes in each batch")
    parser.add_argument("--precision", choices=("fp32", "bf16"), default="fp32")
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--updates", type=int, default=-1, help="in place of one epoch")
    parser.add_argument("--evaluate", action="store_true", help="generate, and train nothing")
    parser.add_argument("--language", help="for Whisper")
    parser.add_argument("--max-tokens", type=int, help="for T5")
    parser.add_argument("--our-allocator", action="store_true", help="keep freed memory, as we do")
    if (arguments := parser.parse_args()).our_allocator:
        reuse_freed_memory()
    with redirect_stdout(sys.stderr):
        result = train(arguments)
    print(json.dumps(result))
