"""The loop on one card. `pytest -m gpu` runs these."""

import pytest

from tests.support.reference import assert_half_precision_trains_resumes_and_saves_fp32

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("stage", range(4))
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_trains_resumes_and_saves_fp32(whisper, mt5, tmp_path, precision, stage):
    model = whisper if precision == "fp16" else mt5
    assert_half_precision_trains_resumes_and_saves_fp32(model, tmp_path, "cuda", precision, stage)
