"""The `tune` verb: from a config, through its trials, to the sweep's files and MLflow's record."""

import json
from base64 import b64encode
from functools import partial
from typing import Any

from whisper_ray import storage
from whisper_ray.config import Config, flatten, load_config
from whisper_ray.errors import Interrupted, UserError
from whisper_ray.planner.hardware import Hardware
from whisper_ray.provenance import provenance
from whisper_ray.redaction import without_secrets
from whisper_ray.reporting.page import of_run, write_report
from whisper_ray.storage import RunFolder, require_apart
from whisper_ray.storage.run_folder import as_yaml
from whisper_ray.storage.sweep_folder import CLEARING, SweepFolder, clear_output
from whisper_ray.terminal import Terminal
from whisper_ray.tracking import Address, StoredRun, Tracker, require_store, tracking_uri
from whisper_ray.training import publishing
from whisper_ray.training.chatter import logged_to
from whisper_ray.training.cluster import connected
from whisper_ray.training.identity import as_begun, changes_in, commit_of, identify, refusal
from whisper_ray.training.lasting import lasting_output
from whisper_ray.training.lock import locked
from whisper_ray.training.planning import fetch, require_disk
from whisper_ray.training.reach import require_reach
from whisper_ray.training.signals import stop_requests
from whisper_ray.training.survey import survey
from whisper_ray.tuning import ranking, verdict
from whisper_ray.tuning.foreman import Foreman
from whisper_ray.tuning.ledger import MLFLOW_STATUS, Ledger, Trial
from whisper_ray.tuning.plot import plot_curves
from whisper_ray.tuning.tuner import Tuner
from whisper_ray.tuning.workshop import Workshop

_ALSO_FIXED = ("train.epochs", "train.max_steps", "eval.every", "eval.at", "eval.patience")


def tune(config: Config, terminal: Terminal) -> dict[str, Any]:
    if config.output is None:
        raise UserError("Set output to a folder for the sweep, as in output=runs/sweep.")
    if not config.data.has_eval:
        raise UserError("A sweep compares its trials on held-out data. Set data.eval.")
    sweep = SweepFolder(folder := lasting_output(config, terminal.warn))
    run = RunFolder(folder)
    if CLEARING in (sweep.read_record() or {}):
        config = load_config(config, {"overwrite": True})
    sweep.require_free(config.overwrite)
    begun = None if config.overwrite else (sweep.read_record() or {}).get("identity")
    config = as_begun(config, begun)
    workshop = Workshop(config, terminal, begun)
    for material in workshop.materials():
        require_apart(material.inputs(), sweep.outputs() + run.outputs() * config.overwrite)
    identity = _identity(workshop)
    if begun and (changes := changes_in(begun, identity, workshop.material)):
        raise refusal(config, "sweep", changes)
    with locked(folder) as check_lock:
        ledger = Ledger(folder, identity) if config.overwrite else Ledger.open(folder, identity)
        foreman, tags = Foreman(config, workshop, ledger, terminal, check_lock), provenance()
        uri, status = tracking_uri(config, folder), "FAILED"
        planned = _plan(foreman, terminal) if foreman.has_work() else None
        if config.overwrite:  # only now, so that a sweep that is refused leaves the old one
            require_store(uri)
            clear_output(folder)
        foreman.save()
        parent = Tracker(
            Address(uri, config.mlflow.experiment, folder.name, ledger.key), terminal.warn
        )
        parent.request(lambda run: _describe(run, workshop, tags))
        try:
            try:
                if planned:
                    _run_trials(foreman, *planned, tags, terminal)
            finally:
                _settle(foreman, uri, terminal)
            result = _conclude(foreman, parent, terminal)
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            ended = sum(trial.status != "running" for trial in ledger.trials)
            raise Interrupted(
                f"Stopped after {ended} trials. Run the same command to go on."
            ) from None
        finally:
            if not parent.close(status, publishing.PATIENCE_S):
                terminal.warn(publishing.explain_missing(uri))
        result |= {"mlflow_uri": without_secrets(uri), "mlflow_run_id": parent.run_id}
        sweep.files.write("result.json", storage.json_document(result))
        return storage.read_json(folder / "result.json")


def _identity(workshop: Workshop) -> dict[str, Any]:
    """Budgets may grow between commands. What the trials are, and how they rank, may not change."""
    settings = flatten(workshop.usual.model_dump())
    identity = identify(workshop.usual, workshop.material)
    for name, material in workshop.searched_materials().items():
        model, rows = material.task.model, material.training
        identity |= commit_of(model)
        identity[f"the content of {name}"] = [model.digest(), rows.fingerprint, rows.audio_digest]
    identity |= {key: settings[key] for key in _ALSO_FIXED}
    identity |= {"tune.space": workshop.space.describe(), "tune.rank_on": workshop.rung_metric}
    identity["the rungs (tune.reduction)"] = workshop.rungs
    return dict(json.loads(storage.to_json(identity)))


def _describe(run: StoredRun, workshop: Workshop, tags: dict[str, Any]) -> None:
    space, settings = workshop.space.describe(), flatten(workshop.usual.model_dump())
    fixed = {k: v for k, v in settings.items() if k not in space and "tune.space" not in k}
    corpora = workshop.material.corpora.items()
    run.describe(
        fixed | {f"tune.space.{key}": storage.to_json(values) for key, values in space.items()},
        tags
        | {f"data.{split}.fingerprint": index.fingerprint for split, index in corpora if index},
    )


def _plan(foreman: Foreman, terminal: Terminal) -> tuple[Hardware, tuple[int, Hardware]]:
    """All the hardware, and how the trials share it."""
    workshop = foreman.workshop
    terminal.begin("Planning")
    config, material, parallel = foreman.config, workshop.material, foreman.config.tune.parallel
    hardware = survey(config, terminal.say, trials=1 if parallel == "auto" else parallel)
    share, folder = workshop.share(hardware, foreman.budget), foreman.ledger.folder
    require_disk(*workshop.disk_gib(share[1], share[0]), folder, terminal.warn, "sweep")
    terminal.say(
        f"Up to {foreman.budget} trials, {share[0]} at a time, ranked by {workshop.metric}. "
        + (
            f"Their {workshop.rung_metric} is compared after "
            f"{' and '.join(f'{rung:,}' for rung in workshop.rungs)} examples."
            if workshop.rungs
            else "They are too short for their batch sizes to meet, so none is stopped early."
        )
    )
    fetch(material.task, hardware, terminal)
    return hardware, share


def _run_trials(
    foreman: Foreman,
    hardware: Hardware,
    share: tuple[int, Hardware],
    tags: dict[str, Any],
    terminal: Terminal,
) -> None:
    workshop, folder = foreman.workshop, foreman.ledger.folder
    terminal.begin("Joining Ray" if hardware.has_ray else "Starting Ray")
    device = "cuda" if hardware.card else "cpu"
    with (
        SweepFolder(folder).files.growing("ray.log") as log,
        logged_to(log),
        connected() as cluster,
        stop_requests() as asked_to_stop,
    ):
        for each in workshop.materials():
            require_reach(cluster, device, each.task, each.corpora.values(), folder, terminal)
        terminal.begin("Trials", foreman.budget)
        Tuner(foreman, cluster, share, tags, terminal, asked_to_stop).run()
        if asked_to_stop():
            raise Interrupted


def _settle(foreman: Foreman, uri: str, terminal: Terminal) -> None:
    """Brings each trial's files and its MLflow run to what the ledger says, whatever befell it."""
    ledger, is_answering = foreman.ledger, True
    winner = ledger.winner(foreman.workshop.metric)
    is_over = all(trial.status != "running" for trial in ledger.trials)
    foreman.free_disk()
    for trial in ledger.trials:
        folder, config = ledger.folder_of(trial), load_config(foreman.config, {"mlflow.uri": uri})
        if trial is not winner or not is_over:
            config = load_config(config, {"mlflow.log_model": False, "mlflow.register_as": None})
        tags = {"trial.status": trial.status} | (
            {"trial.reason": trial.reason} if trial.reason else {}
        )
        is_answering = is_answering and publishing.send_what_is_missing(
            folder, config, MLFLOW_STATUS[trial.status], terminal.warn, tags
        )
        trial.mlflow_run_id = (folder.read_record() or {}).get("mlflow_run_id")
    foreman.save()


def _conclude(foreman: Foreman, parent: Tracker, terminal: Terminal) -> dict[str, Any]:
    ledger, workshop = foreman.ledger, foreman.workshop
    winner = verdict.require_winner(ledger, workshop.metric)
    result = verdict.summarise(ledger, workshop, winner)
    best = verdict.best_config(foreman.config, ledger, workshop, result["best_settings"])
    files: dict[str, str | bytes] = {
        "best.yaml": as_yaml(best),
        "ranking.txt": ranking.table(result) + "\n",
        "curves.png": plot_curves(result),
    }
    owned = SweepFolder(ledger.folder).files
    for name, content in files.items():
        owned.write(name, content)
        parent.request(partial(StoredRun.add_file, name=name, content=content))
    report, page = ledger.folder / "report.html", partial(_page, foreman, winner, result)
    result["report"] = write_report(owned, report.name, page, terminal.warn)
    publishing.send_report(parent, report, foreman.config)
    count, found = len(ledger.trials), result["best_settings"] | {"trial": winner.name}
    parent.request(lambda run: run.add_table(f"ranking-{count}.json", ranking.rows(result)))
    parent.request(lambda run: run.describe({}, {f"best.{k}": v for k, v in found.items()}))
    parent.log(count, {f"best_{name}": value for name, value in winner.metrics.items()})
    return result


def _page(foreman: Foreman, winner: Trial, result: dict[str, Any]) -> dict[str, Any]:
    """The winner's report, under the ranking. Whichever trial came first scored the base model."""
    ledger, workshop = foreman.ledger, foreman.workshop
    folder, material = ledger.folder_of(winner), workshop.material_of(winner.config)
    key = workshop.baseline_key(winner.config)
    alike = (ledger.folder_of(t) for t in ledger.learning if workshop.baseline_key(t.config) == key)
    scorer = next((other for other in alike if other.baseline.exists()), folder)
    config, won = workshop.config_of(winner.config), storage.read_json(folder.result)
    page = of_run(config, material.task, material.corpora, folder, won, scorer.baseline)
    return page | {
        "title": f"{ledger.folder.name}: trial {winner.number} won",
        "warnings": result["warnings"] + won["warnings"],
        "ranking": ranking.rows(result),
        "sweep_plot": b64encode((ledger.folder / "curves.png").read_bytes()).decode(),
    }
