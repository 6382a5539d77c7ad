"""Removes the differences between two texts that a reader of their language would not count."""

import re
import unicodedata
from collections.abc import Mapping
from functools import cache
from itertools import pairwise

Pair = tuple[str, str]

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han: scripts that put no spaces between words.
_UNSPACED = (
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\U00020000-\U0003ffff]"
)
UNSPACED = re.compile(_UNSPACED)
_NEEDLESS_SPACE = re.compile(f"(?<={_UNSPACED}) | (?={_UNSPACED})")
# Soft hyphens, marks of direction, and spaces of no width. The two joiners change letters' shapes.
_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]"
)
_APOSTROPHES = re.compile("[`\u00b4\u02b9\u02bb\u02bc\u02bd\u2018\u2019\u2032\ua78c\uff07]")
_NON_JOINER = "\u200c"  # Persian's half space
_LETTER_APOSTROPHE = "\u02bc"

_ARABIC_YEH, _PERSIAN_YEH, _ARABIC_KAF, _PERSIAN_KAF = "\u064a", "\u06cc", "\u0643", "\u06a9"
# A rule is a pattern and its replacement. A language's own go first, and override those by name.
_EVERY_LANGUAGE = {
    "marks": ("[\u0610-\u061a\u0640\u064b-\u0652\u0656-\u0658\u0670\u06d6-\u06ed]", ""),  # Arabic
    "ezafe": ("\u06c0|\u0647\u0654", "\u0647"),
    "wasla": ("\u0671", "\u0627"),
    "yeh": (_PERSIAN_YEH, _ARABIC_YEH),
    "kaf": (_PERSIAN_KAF, _ARABIC_KAF),
    "points": ("[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7]", ""),  # Hebrew
    "stress": ("(?<=[\u0400-\u04ff])[\u0300\u0301]", ""),  # Cyrillic; its letters are composed
    "intonation": ("[\u055b\u055c\u055e]", ""),  # Armenian writes it inside a word
    "sara ae": ("\u0e40\u0e40", "\u0e41"),  # Thai: they look the same
    "khanda ta": ("\u09a4\u09cd\u200d", "\u09ce"),  # Bengali's, as it was first encoded
    **{
        f"chillu {letter}": (f"{consonant}\u0d4d\u200d", letter)  # Malayalam's, likewise
        for consonant, letter in zip("ണനരലളക", "ൺൻർൽൾൿ", strict=True)
    },
    "dotted I": ("İ|i\u0307", "i"),
    "glyph variants": ("[\u200d\ufe00-\ufe0f\U000e0100-\U000e01ef]", ""),
}
_KAF = {"kaf": (_ARABIC_KAF, _PERSIAN_KAF)}
_PERSIAN = _KAF | {
    "yeh": (f"[{_ARABIC_YEH}\u0649]", _PERSIAN_YEH),
    "hamza": (f"[{_PERSIAN_YEH}\u0649]\u0654", "\u0626"),
}
_TURKISH = {"dotless I": ("I", "\u0131"), "apostrophe": (r"(?<=\w)'(?=\w)", "")}
_SPELT_WITH_APOSTROPHES = {"apostrophe": (r"(?<=\w)'(?=\w)", _LETTER_APOSTROPHE)}
_BY_LANGUAGE: dict[str | None, Mapping[str, Pair | None]] = {
    **dict.fromkeys(("fa", "ur"), _PERSIAN),
    **dict.fromkeys(("tr", "az"), _TURKISH),
    **dict.fromkeys(("uk", "be", "ha"), _SPELT_WITH_APOSTROPHES),
    "uz": {"apostrophe": (r"(?<=\w)'(?=\w)|(?<=[gG])'", _LETTER_APOSTROPHE)},
    "haw": {"apostrophe": (r"'(?=\w)", _LETTER_APOSTROPHE)},
    "ps": {**_KAF, "yeh": None},  # two letters in Pashto
    "yi": {"points": None},  # part of Yiddish letters
    "ru": {"yo": ("[\u0401\u0451]", "\u0435")},
    "ro": {"s": ("[Şş]", "ș"), "t": ("[Ţţ]", "ț")},
}
# What gives a language away, for a text that names none. The first to match counts.
_SIGNS = {
    "tr": "[\u0131İğĞ]",
    "ps": "[ټځڅډړږښګڼۍ]",
    "fa": f"[پچژگ{_PERSIAN_KAF}{_PERSIAN_YEH}]",
    "uk": "[\u0404\u0406\u0407\u0454\u0456\u0457\u045e]",
    "ru": "[\u0401\u0451]",
}
# Elsewhere ss for ß is only the Swiss or the newer spelling.
_OTHER_WORDS_WITH_SS = frozenset(["aß", "buße", "bußen", "floß", "maße", "maßen", "ruß", "schoß"])
_GREEK_ACCENTS = re.compile("(?<=[\u0370-\u03ff])[\u0300-\u036f]+")


def as_displayed(text: str) -> str:
    """The same for any two texts that look the same. Case and punctuation stay."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text))


def without_needless_spaces(text: str) -> str:
    return _NEEDLESS_SPACE.sub("", " ".join(text.split()))


def guess_language(text: str) -> str | None:
    """Only among those whose rules differ from the rest of their script's."""
    text = as_displayed(text)
    return next((language for language, sign in _SIGNS.items() if re.search(sign, text)), None)


def alike(first: str, second: str, language: str | None) -> Pair:
    """Both in lower case and without punctuation, and spelt the same wherever either is right."""
    texts = [_words(text, language) for text in (first, second)]
    # Capitals show neither Greek accents nor ß, so a word in capitals matches one with them.
    capitals = {
        _bare(word)
        for text in texts
        for word in text.split()
        if word.isupper() and (len(word) > 1 or text.isupper())
    }
    texts = [" ".join(_lower(word, capitals) for word in text.split()) for text in texts]
    first, second = map(without_needless_spaces, _with_half_spaces_closed(texts))
    return first, second


@cache
def _rules(language: str | None) -> list[tuple[re.Pattern[str], str]]:
    own = _BY_LANGUAGE.get(language, {})
    rules = [*own.values(), *(rule for name, rule in _EVERY_LANGUAGE.items() if name not in own)]
    return [(re.compile(pattern), new) for pattern, new in filter(None, rules)]


def _words(text: str, language: str | None) -> str:
    text = unicodedata.normalize("NFKC", _APOSTROPHES.sub("'", _INVISIBLE.sub("", text)))
    for pattern, new in _rules(language):
        text = pattern.sub(new, text)
    return "".join(map(_plain, unicodedata.normalize("NFC", text)))


@cache
def _plain(char: str) -> str:
    """Other marks stay: they are the vowels of Hindi and Tamil, and the tones of Yoruba."""
    category = unicodedata.category(char)
    if category == "Nd":
        return str(unicodedata.decimal(char))
    return " " if category[0] in "PS" else char


def _bare(word: str) -> str:
    letters = _GREEK_ACCENTS.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", letters.casefold())


def _lower(word: str, capitals: set[str]) -> str:
    if capitals and (bare := _bare(word)) in capitals:
        return bare
    if word.lower() in _OTHER_WORDS_WITH_SS:
        return word.lower()
    return unicodedata.normalize("NFC", word.casefold())


def _with_half_spaces_closed(texts: list[str]) -> list[str]:
    """People type a half space as nothing or as a space, so it matches either in the other text."""
    words = [word for text in texts for word in text.split()]
    halves = {pair for word in words for pair in pairwise(word.replace(_NON_JOINER, " ").split())}
    parts = (["", *text.replace(_NON_JOINER, " ").split()] for text in texts)
    return ["".join(b if (a, b) in halves else f" {b}" for a, b in pairwise(row)) for row in parts]
