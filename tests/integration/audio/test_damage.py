"""What a task makes of a damaged recording."""

import numpy as np
import pytest

from tests.support import task_for
from tests.support.sounds import corpus, recording, saved, zeroed

DAMAGED = ["mp3", "bare mp3", "aac", "m4a", "opus", "vorbis", "flac"]


@pytest.fixture(scope="module")
def task(whisper):
    return task_for(whisper, {"data": {"language": "en"}})


@pytest.mark.parametrize("kind", DAMAGED)
def test_predict_goes_on_past_bad_frames_and_says_so(kind, task, tmp_path):
    content = recording(kind)
    rows = [{"path": saved(tmp_path, c, n)} for n, c in (("a", content), ("b", zeroed(content)))]
    index = task.index(corpus(tmp_path, *rows), "input")
    (batch,) = task.encode_for_evaluation(index.examples([0, 1]))
    assert list(batch.warnings) == [1] and "damaged at" in batch.warnings[1]
    sound, damaged = batch.inputs["input_features"][:, :, 720:780].argmax(axis=1)
    assert np.abs(sound - damaged).mean() < 0.2  # the same pitch at the same time


@pytest.mark.parametrize(
    ("kind", "harm"),
    [(kind, zeroed) for kind in DAMAGED]
    + [
        (kind, lambda content: content[: 2 * len(content) // 3])
        for kind in ("wav", "aiff", "flac", "mp3", "opus", "vorbis", "mka")
    ],
)
def test_part_of_a_clip_is_never_put_under_its_whole_transcript(kind, harm, task, tmp_path):
    table = corpus(tmp_path, {"path": saved(tmp_path, harm(recording(kind)))})
    index = task.index(table, "eval")
    skipped = [task.encode_for_evaluation([clip])[0].skipped for clip in index.table.to_pylist()]
    assert [reject.reason for reject in index.rejects] == ["undecodable"] or any(skipped)
    (batch,) = task.encode_for_evaluation(task.index(table, "input").examples([0]))
    assert batch.lines == list(batch.warnings) == [0]
