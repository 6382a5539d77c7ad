"""A run's `skills` in words: what each one is, and whether tuning lost it."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Skill(NamedTuple):
    title: str
    noise: float
    """A smaller change for the worse says nothing, on so few probes."""
    remedy: str
    form: str = "{:.0%}"
    sign: int = 1
    """-1 where more is better."""


_DRIFT = "Lower skills.blend or train.learning_rate"
SKILLS = {
    "invented_text": Skill("sounds taken for speech", 0.2, "Raise skills.no_speech"),
    "clip_cer": Skill("CER on a few clips", float("inf"), ""),  # the next two are read against it
    "prompt_cer": Skill("CER after a prompt", 0.05, "Raise skills.prompts"),
    "long_cer": Skill("CER as long audio", 0.1, "Raise speech.timestamps"),
    "timestamp_error": Skill("error of start times", 0.5, "Raise speech.timestamps", "{:.1f} s"),
    "other_cer": Skill("CER in other languages", 0.03, _DRIFT, "{:.1%}"),
    "language_detected": Skill("other languages detected", 0.15, _DRIFT, sign=-1),
}


def rows_of(skills: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """Each one's `title`, `before`, `after` and `remedy`, and whether it `is_lost`."""
    return [
        {
            "title": skill.title,
            "before": skill.form.format(before := skills["baseline"][name]),
            "after": skill.form.format(after := skills["final"][name]),
            "is_lost": skill.sign * (after - before) > skill.noise,
            "remedy": skill.remedy,
        }
        for name, skill in SKILLS.items()
        if skills and name in skills["final"]
    ]


def losses_in(skills: Mapping[str, Any] | None, were_kept: bool) -> list[str]:
    return [
        f"Tuning lost a skill ({row['title']}): {row['before']} before, and {row['after']} after. "
        + (f"{row['remedy']}." if were_kept else "A run with skills.keep=true would guard it.")
        for row in rows_of(skills)
        if row["is_lost"]
    ]
