"""The scripts that Whisper's languages are written in, by their Unicode names."""

import re

# fmt: off
_LANGUAGES = {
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
SCRIPTS = tuple(_LANGUAGES)


def scripts_of(language: str) -> list[str]:
    code = re.split("[-_]", language.lower())[0]
    return [script for script, codes in _LANGUAGES.items() if code in codes.split()]
