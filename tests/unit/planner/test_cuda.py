"""What is said of a driver and a torch build that cannot use a machine's cards."""

import os
import re

import pytest

from whisper_ray.planner.cuda import InstalledCard, build_fault, driver_fault, installed_cards

V100, A100 = InstalledCard("Tesla V100", "535.54.03", 7.0), InstalledCard("A100", "580.1", 8.0)


@pytest.mark.parametrize(
    ("cards", "cuda", "words"),
    [
        ([], None, None),
        ([A100], None, "built for CPUs alone"),
        ([V100], "13.0", "Tesla V100 cannot run .* CUDA 12.6"),
        ([V100], "12.6", None),
        ([V100, A100], "13.0", None),  # the old one may be hidden, or only drive a screen
    ],
)
def test_the_build_must_suit_the_cards(cards, cuda, words):
    fault = build_fault(cards, cuda)
    assert re.search(words, fault) if words else fault is None


def test_an_old_driver_is_named_only_if_cuda_does_not_start():
    assert "needs driver 580 or later" in driver_fault([V100], "13.0", starts=False)
    assert driver_fault([V100], "13.0", starts=True) is None
    assert driver_fault([V100], "12.6", starts=False) is driver_fault([A100], "13.0", False) is None


@pytest.mark.parametrize(
    ("script", "visible", "cards"),
    [
        ("echo 'Tesla V100, 535.54.03, 7.0'", "0", [V100]),
        ("echo 'Tesla V100, 535.54.03, 7.0'", "", []),
        ("echo 'It could not reach the driver.'; exit 9", "0", []),
    ],
)
def test_cards_are_read_from_nvidia_smi(tmp_path, monkeypatch, script, visible, cards):
    (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert installed_cards() == cards
