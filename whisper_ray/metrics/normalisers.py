"""What `eval.normaliser` chooses between: texts as their words are compared."""

import re
import unicodedata
from collections import Counter

from whisper_ray.metrics.non_speech_tags import SOUNDS
from whisper_ray.metrics.spelling import UNSPACED, Pair, alike, as_displayed, guess_language

_ASIDE = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|<[^<>]*>")
_OPENING, _CLOSING = r"(\[<{\uff08\uff3b\uff1c【", r")\]>}\uff09\uff3d\uff1e】"
_BRACKETED = re.compile(f"[{_OPENING}]([^{_OPENING}{_CLOSING}]+)[{_CLOSING}]")
_MARKUP = re.compile(r"<\S+>|\{\S+\}|\[[^\W_]+_\w+\]")  # <unk>, {breath}, [BLANK_AUDIO]
_MOST_WORDS_IN_A_TAG = 3


def tidy(text: str) -> str:
    return " ".join(text.split())


def words_of(text: str) -> list[str]:
    """In a script without spaces, each character is one."""
    return UNSPACED.sub(r" \g<0> ", text).split()


def normalise(text: str) -> str:
    """`basic`: lower case, without asides, punctuation or symbols. Stored runs depend on it."""
    return _without_punctuation(_ASIDE.sub(" ", _lower(text)))


def as_basic_words(reference: str, hypothesis: str, /) -> Pair:
    return _without_punctuation(_lower(reference)), _without_punctuation(_lower(hypothesis))


def _lower(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def _without_punctuation(text: str) -> str:
    return tidy("".join(" " if unicodedata.category(char)[0] in "PS" else char for char in text))


def as_words(reference: str, hypothesis: str, /) -> Pair:
    """By the rules of the language that their letters suggest."""
    return alike(reference, hypothesis, guess_language(reference + hypothesis))


def as_spoken(reference: str, hypothesis: str, language: str | None = None) -> Pair:
    """`auto`: by the language's rules, and without tags for sounds that are not speech."""
    language = language or guess_language(reference + hypothesis)
    return alike(
        _without_tags(reference, hypothesis, language),
        _without_tags(hypothesis, reference, language),
        language,
    )


def _is_tag(bracketed: re.Match[str]) -> bool:
    """Any other words in brackets were spoken, and to leave them out is an error."""
    words = _without_punctuation(_lower(as_displayed(bracketed[1])).replace("i\u0307", "i")).split()
    names_a_sound = len(words) <= _MOST_WORDS_IN_A_TAG and not SOUNDS.isdisjoint(words)
    return names_a_sound or bool(_MARKUP.fullmatch(bracketed[0]))


def _without_tags(text: str, other: str, language: str | None) -> str:
    """What looks like a tag was spoken after all, if the other text has it as plain words."""
    if not any(map(_is_tag, _BRACKETED.finditer(text))):
        return text
    untagged = (_BRACKETED.sub(lambda at: " " if _is_tag(at) else at[0], t) for t in (text, other))
    ours, theirs = (Counter(words_of(t)) for t in alike(next(untagged), next(untagged), language))
    unmatched = theirs - ours

    def kept(bracketed: re.Match[str]) -> str:
        if _is_tag(bracketed):
            words = Counter(words_of(alike(bracketed[1], "", language)[0]))
            if any(unmatched[word] < count for word, count in words.items()):
                return " "
            unmatched.subtract(words)
        return bracketed[0]

    return _BRACKETED.sub(kept, text)
