"""Nothing of the user's is destroyed. test_foreign_files.py tries whole sequences of verbs."""

import shutil

import pytest

import whisper_ray
from tests.support import sentence_pairs, training_without_ray, write_rows
from tests.support.without_ray import make_quick_t5, verbs_without_ray
from whisper_ray import locations
from whisper_ray.errors import RunError, UserError
from whisper_ray.locations import locate

PAIRS = sentence_pairs(6)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def train(mt5, tmp_path, monkeypatch):
    training_without_ray(monkeypatch)
    settings = {"model": mt5, "output": tmp_path / "out", "train.max_steps": 1}
    settings["data.train"] = write_rows(tmp_path / "train.jsonl", PAIRS[:2])
    return lambda *words: whisper_ray.train(settings, *words)


@pytest.mark.parametrize(
    ("verb", "key", "to", "corpus", "other"),
    [
        ("train", "data.train", "output", "predictions.jsonl", "rejected.jsonl"),
        ("evaluate", "data.eval", "output", "evaluation.jsonl", "evaluation.html"),
        ("check", "data.train", "check.to", "findings.jsonl", "rejects.jsonl"),
    ],
)
def test_what_is_in_the_way_is_refused_by_name(
    mt5, tmp_path, monkeypatch, verb, key, to, corpus, other
):
    training_without_ray(monkeypatch)
    table = write_rows(tmp_path / "out" / corpus, PAIRS)
    (tmp_path / "out" / other).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=f"({corpus}|{other}) is not from"):
        getattr(whisper_ray, verb)({"model": mt5, key: table, to: table.parent, "overwrite": True})
    assert contents(tmp_path) == before


def test_an_input_is_never_an_output_even_if_it_is_ours(tmp_path):
    table = write_rows(tmp_path / "a.jsonl", PAIRS + PAIRS)
    found = whisper_ray.check({"data.train": table, "check.to": tmp_path / "out"})["findings_file"]
    (tmp_path / "link.jsonl").symlink_to(found)
    before = contents(tmp_path)
    words = ("data.source_column=kind", "task=text", f"check.to={tmp_path}/out")
    with pytest.raises(UserError, match=r"data\.train reads .*findings\.jsonl"):
        whisper_ray.check(f"data.train={tmp_path}/link.jsonl", *words)
    assert contents(tmp_path) == before


def test_a_run_goes_on_and_starts_again_around_the_users_files(train, tmp_path):
    out, weights = tmp_path / "out", tmp_path / "out/model/model.safetensors"
    first = train("checkpoint.keep=1")
    mine = [out / "model/README.md", out / "model/.git/HEAD", out / "model/onnx/model.onnx"]
    for file in [*mine, out / "checkpoints/step-000000001/notes.txt"]:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    copy = shutil.copytree(
        out / "checkpoints/step-000000001", out / "checkpoints/step-000000001-keep"
    )
    (out / "config.yaml").write_text((out / "config.yaml").read_text() + "# my note\n")
    kept = [
        *mine,
        *contents(copy),
        out / "config.yaml",
        out / "checkpoints/step-000000001/notes.txt",
    ]
    before = {file: file.read_bytes() for file in [*kept, weights]}

    assert train("checkpoint.keep=1", "train.max_steps=2")["steps"] == 2
    assert weights.read_bytes() != before.pop(weights)
    assert not (out / "checkpoints/step-000000001/manifest.json").exists()
    with pytest.raises(UserError, match=r"(?s)train\.seed was 0.*overwrite=true"):
        train("train.seed=1")
    with pytest.raises(UserError, match="model reads"):
        train(f"model={out}", "overwrite=true")
    with pytest.raises(UserError, match="does not exist"):  # and the run is still there
        train("data.train=/no/such.jsonl", "overwrite=true")
    assert (out / "checkpoints/step-000000002/manifest.json").exists()

    again = train("train.seed=1", "overwrite=true")
    assert again["steps"] == 1 and again["mlflow_run_id"] != first["mlflow_run_id"]
    assert not (out / "checkpoints/step-000000002").exists()
    assert {file: file.read_bytes() for file in kept} == before

    (out / "model/generation_config.json").write_text("{}")
    with pytest.raises(UserError, match=r"generation_config\.json has been edited"):
        train("train.seed=1", "train.max_steps=2")


def test_the_cache_prunes_only_its_own_indexes(tmp_path, monkeypatch):
    monkeypatch.setenv("WHISPER_RAY_CACHE", str(tmp_path))
    monkeypatch.setattr("whisper_ray.data.index_cache._KEPT", 2)
    (folder := tmp_path / "indexes").mkdir()
    for number in range(40):
        (folder / f"{number:016x}.arrow").write_text("mine")
    before = contents(folder)
    for number in range(3):
        table = write_rows(tmp_path / f"{number}.jsonl", [{"path": "a.wav", "text": "Aft."}])
        with pytest.raises(UserError, match="is missing"):
            whisper_ray.check(data={"train": table})
    assert before.items() <= contents(folder).items() and len(contents(folder)) == 42


@pytest.fixture(params=["disk", "bucket"])
def model_folder(request, tmp_path):
    from whisper_ray.storage import OwnedFolder

    on_disk = request.param == "disk"
    path = (
        tmp_path / "model" if on_disk else locate(request.getfixturevalue("s3").uri(tmp_path.name))
    )
    return OwnedFolder(path, "train")


def replace_with(folder, files):
    with folder.replacing() as staged:
        for name, content in files.items():
            (staged / name).write_bytes(content)


def visible(folder):
    files = (file for file in folder.path.iterdir() if not file.name.startswith("."))
    return {file.name: file.read_bytes() for file in files}


def test_a_replacement_that_fails_at_any_point_leaves_one_whole_model(model_folder, monkeypatch):
    old = {"config.json": b"old", "model.bin": b"old", "vocabulary.json": b"old"}
    new = {"config.json": b"new", "model.safetensors": b"new"}
    writes, outcomes = [], []

    def failing(write):
        def write_or_fail(*arguments):
            writes.append(arguments)
            if len(writes) > len(outcomes):
                raise RunError("the link is down")
            return write(*arguments)

        return write_or_fail

    while not outcomes or len(writes) >= len(outcomes):
        replace_with(model_folder, old)
        writes.clear()
        with monkeypatch.context() as patch:
            for name in ("write_whole", "move"):
                patch.setattr(locations, name, failing(getattr(locations, name)))
            try:
                replace_with(model_folder, new)
            except RunError as error:
                assert "the link is down" in str(error)
        model_folder.finish_replacing()  # as whatever opens it does
        outcomes.append(visible(model_folder))
    assert all(found in (old, new) for found in outcomes) and len(outcomes) > 4
    assert (outcomes[0], outcomes[-2]) == (old, new)
    model_folder.clear()
    assert not model_folder.path.exists()


def test_an_upload_that_fails_leaves_the_earlier_export(mt5, s3, monkeypatch):
    target, opening = locate(s3.uri("exported")), locations.RemotePath.open
    whisper_ray.export(model=mt5, export={"to": str(target)})
    before = {file.name: file.read_bytes() for file in target.iterdir()}

    def fail_on_the_weights(path, mode):
        if mode == "wb" and path.name == "model.safetensors":
            raise OSError("the link is down")
        return opening(path, mode)

    monkeypatch.setattr(locations, "REMOTE_RETRY_DELAYS_S", ())
    monkeypatch.setattr(locations.RemotePath, "open", fail_on_the_weights)
    with pytest.raises(RunError, match="the link is down"):
        whisper_ray.export(model=mt5, export={"to": str(target), "quantization": "bfloat16"})
    after = {file.name: file.read_bytes() for file in target.iterdir()}
    assert [name for name in before if after.get(name) != before[name] and name[0] != "."] == []


def test_a_write_to_a_bucket_waits_for_the_link(s3):
    """Or all that the link has not yet taken is held in memory."""
    _, (settings,) = locate(s3.uri("a")).system.__reduce__()
    assert settings["background_writes"] is False


def test_a_record_cannot_name_a_file_outside_its_folder(tmp_path):
    from whisper_ray.storage import OwnedFolder

    (tmp_path / "mine").touch()
    folder = OwnedFolder(tmp_path / "out", "train")
    folder.write("a", "ours")
    folder.record.write_text('{"format": 1, "files": {"../mine": "open"}}')
    with pytest.raises(UserError, match="outside its folder"):
        folder.clear()
    assert (tmp_path / "mine").exists()


def test_what_was_copied_from_another_run_is_not_taken_for_this_ones(train, tmp_path):
    train()
    for name in ("model", "checkpoints"):
        shutil.copytree(tmp_path / "out" / name, (project := tmp_path / f"with-{name}") / name)
        before = contents(project)
        with pytest.raises(UserError, match=f"{project / name}.* is from another run"):
            train(f"output={project}", "train.seed=1")
        assert contents(project) == before


def test_a_run_goes_on_from_a_copy_without_its_hidden_files(train, tmp_path):
    train()
    shutil.copytree(tmp_path / "out", tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    assert train(f"output={tmp_path / 'copy'}", "train.max_steps=2")["steps"] == 2


@pytest.mark.parametrize(
    ("verb", "fault"),
    [("train", "mlflow.uri=htp://x"), ("tune", "device=cuda"), ("predict", "device=cuda")],
)
def test_a_refused_overwrite_leaves_the_old_output(tmp_path, monkeypatch, verb, fault):
    verbs_without_ray(monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    rows = [{"source": f"boat {n} sails", "target": f"boat {n}"} for n in range(3)]
    corpora = {"train": rows[:2], "eval": rows[2:], "input": rows[1:]}
    data = {key: write_rows(tmp_path / f"{key}.jsonl", some) for key, some in corpora.items()}
    settings = {"model": make_quick_t5(tmp_path / "t5"), "output": tmp_path / "out", "data": data}
    settings |= {"train.max_steps": 1, "tune.trials": 1, "eval.max_tokens": 2}
    (run := getattr(whisper_ray, verb))(settings)
    before = contents(tmp_path / "out")
    with pytest.raises(UserError, match=r"MLflow|GPU"):
        run(settings, fault, "overwrite=true")
    assert before.items() <= contents(tmp_path / "out").items()


def test_an_export_never_replaces_the_base_of_its_model(train, mt5, tmp_path):
    whisper_ray.export({"model": mt5, "export.to": (base := tmp_path / "base")})
    train(f"model={base}", "lora.rank=2")
    before = (base / "model.safetensors").read_bytes()
    for model in (tmp_path / "out", shutil.copytree(tmp_path / "out/adapter", tmp_path / "lora")):
        with pytest.raises(UserError, match="was tuned from"):
            whisper_ray.export({"model": model, "export.to": base})
    assert (base / "model.safetensors").read_bytes() == before


def test_a_link_to_a_runs_model_is_not_scored_on_its_rows(train, tmp_path):
    train()
    (tmp_path / "best").symlink_to(tmp_path / "out/model")
    with pytest.raises(UserError, match="would mean nothing"):
        whisper_ray.evaluate({"model": tmp_path / "best", "data.eval": tmp_path / "train.jsonl"})


def test_predicting_to_a_file_needs_no_cache(mt5, tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("not a folder")
    monkeypatch.setenv("WHISPER_RAY_CACHE", str(tmp_path / "cache"))
    settings = {"model": mt5, "data.input": write_rows(tmp_path / "in.jsonl", PAIRS[:1])}
    result = whisper_ray.predict(settings, "eval.max_tokens=2", output=tmp_path / "out.jsonl")
    assert result["files"] == [str(tmp_path / "out.jsonl")] and (tmp_path / "out.jsonl").is_file()
