"""What is odd about a corpus whose rows are all usable. It only reports; nothing is left out."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from whisper_ray.audio import SAMPLE_RATE
from whisper_ray.data import overlap, splits
from whisper_ray.data.index import Index

# Letters a second. Languages speak at 4 (Chinese) to 18, and a corpus's own median says more.
_SLOWEST, _FASTEST, _SPREAD = 0.8, 35.0, 3.0
_FEW = 20  # rows, of which a median means little
_EXAMPLES = 3
# The scripts that Whisper's languages are written in, by their Unicode names.
# fmt: off
_SCRIPTS = {
    "Latin": "af az br bs ca cs cy da de en es et eu fi fo fr gl ha haw hr ht hu id is it jw la "
             "lb ln lt lv mg mi ms mt nl nn no oc pl pt ro sk sl sn so sq sr su sv sw tk tl tr uz "
             "vi yo",
    "Cyrillic": "ba be bg bs kk mk mn ru sr tg tt uk uz",
    "Arabic": "ar fa ps sd ur",
    "Devanagari": "hi mr ne sa",
    "Han": "ja yue zh",
    "Hiragana": "ja", "Katakana": "ja", "Hangul": "ko", "Bengali": "as bn", "Hebrew": "he yi",
    "Greek": "el", "Armenian": "hy", "Georgian": "ka", "Ethiopic": "am", "Gujarati": "gu",
    "Gurmukhi": "pa", "Kannada": "kn", "Khmer": "km", "Lao": "lo", "Malayalam": "ml",
    "Myanmar": "my", "Sinhala": "si", "Tamil": "ta", "Telugu": "te", "Thai": "th", "Tibetan": "bo",
}
# fmt: on


class Finding(NamedTuple):
    kind: str
    rows: np.ndarray  # a mask
    what: str  # "N rows ..."

    def describe(self, index: Index) -> dict[str, Any]:
        found = np.flatnonzero(self.rows)
        ids = [example["id"] for example in index.examples(found[:_EXAMPLES])]
        first = ids[0] if index.has("audio") else f"line {index.examples(found[:1])[0]['line']}"
        message = f"{len(found):,} of {len(index):,} rows {self.what} The first is {first}."
        return {"kind": self.kind, "rows": len(found), "examples": ids, "message": message}


def findings(index: Index, training: Index | None = None) -> list[Finding]:
    """`training` is the other split, if `index` is for evaluation."""
    if not len(index):
        return []
    found = [*_repeats(index), *(_shared(index, training) if training else ())]
    if index.has("audio"):
        found += [*_paces(index), *_capitals(index), *_scripts(index)]
    return [finding for finding in found if finding.rows.any()]


def figures(index: Index) -> dict[str, Any]:
    """The spread of its lengths, and how many texts and speakers it has."""
    if not len(index) or not index.has("length"):
        return {}
    is_speech, lengths = index.has("audio"), index.column("length")
    points = {"min": 0, "p5": 5, "median": 50, "p95": 95, "max": 100}
    spread = np.percentile(lengths / (SAMPLE_RATE if is_speech else 1), list(points.values()))
    percentiles = dict(zip(points, spread.round(2).tolist(), strict=True))
    found: dict[str, Any] = {"seconds" if is_speech else "source_tokens": percentiles}
    found["distinct_texts"] = len(index) - int(splits.repeats(index, ["text"]).sum())
    if index.has("speaker"):
        speakers = splits.numbered(splits.keys(index, "speaker"))
        each = np.bincount(speakers[speakers >= 0], lengths[speakers >= 0])
        found |= {"speakers": len(each), "largest_speaker_share": float(each.max() / lengths.sum())}
    return found


def _repeats(index: Index) -> Iterator[Finding]:
    if index.has("audio"):  # a clip may be there once to transcribe, and once to translate
        kinds, what = ["audio", "translate"], "audio"
    else:
        kinds, what = ["source", "target"], "source and target"
    yield Finding("duplicate", splits.repeats(index, kinds), f"repeat an earlier row's {what}.")


def _shared(index: Index, training: Index) -> Iterator[Finding]:
    for kind in ("audio", "text", "speaker") if index.has("audio") else ("text",):
        yield Finding(
            f"shared_{kind}",
            overlap.shared_rows(training, index)[1]
            if kind == "audio"
            else splits.shared(index, training, kind),
            f"have their {kind} in data.train too, which flatters the scores. "
            f"data.drop_overlap={kind} leaves those out of training.",
        )


def _paces(index: Index) -> Iterator[Finding]:
    letters = np.asarray(pc.count_substring_regex(index.table["target"], r"[\pL\pM\pN]"))
    paces, usual = letters / index.column("length") * SAMPLE_RATE, np.full(len(index), np.nan)
    languages = splits.numbered(splits.keys(index, "language"))
    has_words = np.asarray(pc.not_equal(index.table["target"], ""))
    for rows in ((languages == language) & has_words for language in np.unique(languages)):
        usual[rows] = np.median(paces[rows]) if rows.sum() >= _FEW else np.nan
    is_long = index.column("length") > 3 * SAMPLE_RATE  # a single word is mostly silence
    yield Finding(
        "text_too_long_for_audio",
        (paces > _FASTEST) | (paces > _SPREAD * usual),
        "have more text than could be said in their time: the audio may be cut, or another's.",
    )
    yield Finding(
        "text_too_short_for_audio",
        ((paces < _SLOWEST) | (paces < usual / _SPREAD / 1.5)) & is_long & has_words,
        "have very little text for their time: words may be missing.",
    )


def _capitals(index: Index) -> Iterator[Finding]:
    texts = index.table["target"]
    shouts = pc.and_(
        pc.utf8_is_upper(texts), pc.match_substring_regex(texts, r"\p{Lu}{2}.*\p{Lu}{2}")
    )
    yield Finding("all_capitals", np.asarray(shouts), "are in capitals, which the model will copy.")


def _scripts(index: Index) -> Iterator[Finding]:
    texts = index.table["target"]
    masks = {s: np.asarray(pc.match_substring_regex(texts, rf"\p{{{s}}}")) for s in _SCRIPTS}
    has_letters = np.any(list(masks.values()), 0)
    languages = index.table["language"]
    if index.has("translate"):
        english = pa.scalar("en", languages.type)
        languages = pc.if_else(index.table["translate"].is_valid(), english, languages)
    odd, names = np.zeros(len(index), bool), []
    for language in pc.unique(languages).to_pylist():
        rows = np.asarray(pc.equal(languages, language))
        commonest = max(masks, key=lambda script: masks[script][rows].sum())
        code = re.split("[-_]", language.lower())[0]
        expected = [s for s, codes in _SCRIPTS.items() if code in codes.split()] or [commonest]
        strays = rows & has_letters & ~np.any([masks[s] for s in expected], 0)
        if strays.any():
            odd |= strays
            names.append(" or ".join(expected) + (f" for {language}" if language else ""))
    yield Finding("unexpected_script", odd, f"are not in the usual script: {', '.join(names)}.")
