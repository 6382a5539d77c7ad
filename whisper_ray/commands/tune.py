"""The `tune` verb: from a config, through its trials, to the sweep's files and MLflow's record."""

import json
from base64 import b64encode
from functools import partial
from typing import Any

from whisper_ray import storage
from whisper_ray.cluster.hardware import measure_hardware
from whisper_ray.cluster.logs import logged_to
from whisper_ray.cluster.nodes import connected
from whisper_ray.cluster.reachability import require_reach
from whisper_ray.commands.preflight import fetch, persistent_output, require_disk
from whisper_ray.commands.preparing import PREPARATION, preparing_in
from whisper_ray.config import Config, flatten, load_config
from whisper_ray.errors import Interrupted, UserError
from whisper_ray.job.first_start import as_begun, commit_of
from whisper_ray.job.specs import report_spec
from whisper_ray.launch.signals import stop_requests
from whisper_ray.planner.hardware import Hardware
from whisper_ray.redaction import without_secrets
from whisper_ray.reporting import skills
from whisper_ray.reporting.page import RIVALS, of_run, write_report
from whisper_ray.reporting.terminal import Terminal
from whisper_ray.runs import publishing
from whisper_ray.runs.identity import changes_in, identify, refusal
from whisper_ray.runs.lock import locked
from whisper_ray.storage import RunFolder, require_apart
from whisper_ray.storage.provenance import provenance
from whisper_ray.storage.run_folder import as_yaml
from whisper_ray.storage.sweep_folder import CLEARING, SweepFolder, clear_output
from whisper_ray.tracking import Address, StoredRun, Tracker, require_store, tracking_uri
from whisper_ray.tuning import ranking, results
from whisper_ray.tuning.plot import plot_curves
from whisper_ray.tuning.sweep_state import MLFLOW_STATUS, SweepState, Trial
from whisper_ray.tuning.trial_planner import TrialPlanner
from whisper_ray.tuning.trial_queue import TrialQueue
from whisper_ray.tuning.tuner import Tuner

_ALSO_FIXED = ("train.epochs", "train.max_steps", "eval.every", "eval.at", "eval.patience")


def tune(config: Config, terminal: Terminal) -> dict[str, Any]:
    if config.output is None:
        raise UserError("Set output to a folder for the sweep, as in output=runs/sweep.")
    if not config.data.has_eval:
        raise UserError("A sweep compares its trials on held-out data. Set data.eval.")
    sweep = SweepFolder(folder := persistent_output(config, terminal.warn))
    run = RunFolder(folder)
    if CLEARING in (sweep.read_record() or {}):
        config = load_config(config, {"overwrite": True})
    sweep.require_free(config.overwrite)
    begun = None if config.overwrite else (sweep.read_record() or {}).get("identity")
    config = preparing_in(as_begun(config, begun), folder)
    if (
        isinstance(models := (config.tune.space or {}).get("model"), list)
        and not config.label.model
    ):
        config = load_config(config, {"label.model": models[0]})  # all must get the same segments
    planner = TrialPlanner(config, terminal, begun, PREPARATION)
    for inputs in planner.all_inputs():
        require_apart(inputs.paths(), sweep.outputs() + run.outputs() * config.overwrite)
    identity = _identity(planner)
    if begun and (changes := changes_in(begun, identity, planner.inputs)):
        raise refusal(config.output, "sweep", changes)
    with locked(folder) as check_lock:
        state = (SweepState if config.overwrite else SweepState.open)(folder, identity)
        queue, tags = TrialQueue(planner, state, terminal, check_lock), provenance()
        uri, status = tracking_uri(config.mlflow.uri, folder), "FAILED"
        planned = _plan(queue, terminal) if queue.has_work() else None
        if config.overwrite:  # only now, so that a sweep that is refused leaves the old one
            require_store(uri)
            clear_output(
                folder, [m for each in planner.all_inputs() for m in each.training.prepared]
            )
        queue.save()
        parent = Tracker(
            Address(uri, config.mlflow.experiment, folder.name, state.key), terminal.warn
        )
        parent.request(lambda run: _describe(run, planner, tags))
        try:
            try:
                if planned:
                    _run_trials(queue, *planned, tags, terminal)
            finally:
                _settle(queue, uri, terminal)
            result = _conclude(queue, parent, terminal)
            status = "FINISHED"
        except KeyboardInterrupt:
            status = "KILLED"
            ended = sum(trial.status != "running" for trial in state.trials)
            raise Interrupted(
                f"Stopped after {ended} trials. Run the same command to go on."
            ) from None
        finally:
            if not parent.close(status, publishing.PATIENCE_S):
                terminal.warn(publishing.explain_missing(uri))
        result |= {"mlflow_uri": without_secrets(uri), "mlflow_run_id": parent.run_id}
        sweep.files.write("result.json", storage.json_document(result))
        return storage.read_json(folder / "result.json")


def _identity(planner: TrialPlanner) -> dict[str, Any]:
    """Budgets may grow between commands. What the trials are, and how they rank, may not change."""
    settings = flatten(planner.usual.model_dump())
    identity = identify(settings | {"speech.crop": planner.base.speech.crop}, planner.inputs)
    for name, inputs in planner.searched_inputs().items():
        model, rows = inputs.task.model, inputs.training
        identity |= commit_of(model)
        identity[f"the content of {name}"] = [model.digest(), rows.fingerprint, rows.audio_digest]
    identity |= {key: settings[key] for key in _ALSO_FIXED}
    identity |= {"tune.space": planner.space.describe(), "tune.rank_on": planner.rung_metric}
    identity["the rungs (tune.reduction)"] = planner.rungs
    return dict(json.loads(storage.to_json(identity)))


def _describe(run: StoredRun, planner: TrialPlanner, tags: dict[str, Any]) -> None:
    space, settings = planner.space.describe(), flatten(planner.usual.model_dump())
    fixed = {k: v for k, v in settings.items() if k not in space and "tune.space" not in k}
    corpora = planner.inputs.corpora.items()
    run.describe(
        fixed | {f"tune.space.{key}": storage.to_json(values) for key, values in space.items()},
        tags
        | {f"data.{split}.fingerprint": index.fingerprint for split, index in corpora if index},
    )


def _plan(queue: TrialQueue, terminal: Terminal) -> tuple[Hardware, tuple[int, Hardware]]:
    """All the hardware, and how the trials share it."""
    planner = queue.planner
    terminal.begin("Planning")
    config, inputs, parallel = planner.base, planner.inputs, queue.settings.parallel
    trials = 1 if parallel == "auto" else parallel
    hardware = measure_hardware(config.device, config.workers, terminal.say, trials)
    share, folder = planner.share(hardware, queue.budget), queue.state.folder
    require_disk(*planner.disk_gib(share[1], share[0]), folder, terminal.warn, "sweep")
    terminal.say(
        f"Up to {queue.budget} trials, {share[0]} at a time, ranked by {planner.metric}. "
        + (
            f"Their {planner.rung_metric} is compared after "
            f"{' and '.join(f'{rung:,}' for rung in planner.rungs)} examples."
            if planner.rungs
            else "They are too short for their batch sizes to meet, so none is stopped early."
        )
    )
    fetch(inputs.task, hardware, terminal)
    return hardware, share


def _run_trials(
    queue: TrialQueue,
    hardware: Hardware,
    share: tuple[int, Hardware],
    tags: dict[str, Any],
    terminal: Terminal,
) -> None:
    planner, folder = queue.planner, queue.state.folder
    terminal.begin("Joining Ray" if hardware.has_ray else "Starting Ray")
    with (
        SweepFolder(folder).files.growing("ray.log") as log,
        logged_to(log),
        connected() as cluster,
        stop_requests() as asked_to_stop,
    ):
        for each in planner.all_inputs():
            require_reach(
                cluster, hardware.device, each.task, each.corpora.values(), folder, terminal
            )
        terminal.begin("Trials", queue.budget)
        Tuner(queue, cluster, share, tags, terminal, asked_to_stop).run()
        if asked_to_stop():
            raise Interrupted


def _settle(queue: TrialQueue, uri: str, terminal: Terminal) -> None:
    """Brings each trial's files and its MLflow run to what `sweep.json` says, however it ended."""
    state, is_answering = queue.state, True
    winner = state.winner(queue.planner.metric)
    is_over = all(trial.status != "running" for trial in state.trials)
    queue.free_disk()
    for trial in state.trials:
        changes: dict[str, Any] = {"uri": uri}
        if trial is not winner or not is_over:
            changes |= {"log_model": False, "register_as": None}
        folder, mlflow = (
            state.folder_of(trial),
            queue.planner.base.mlflow.model_copy(update=changes),
        )
        tags = {"trial.status": trial.status} | (
            {"trial.reason": trial.reason} if trial.reason else {}
        )
        is_answering = is_answering and publishing.send_what_is_missing(
            folder, mlflow, MLFLOW_STATUS[trial.status], terminal.warn, tags
        )
        trial.mlflow_run_id = (folder.read_record() or {}).get("mlflow_run_id")
    queue.save()


def _conclude(queue: TrialQueue, parent: Tracker, terminal: Terminal) -> dict[str, Any]:
    state, planner = queue.state, queue.planner
    winner = results.require_winner(state, planner.metric)
    result = results.summarise(state, planner, winner)
    won = storage.read_json(state.folder_of(winner).result)
    result["skills"] = won.get("skills")
    result |= {key: won[key] for key in RIVALS if key in won}
    result["warnings"] += skills.losses_in(result["skills"], planner.usual.skills.keep)
    best = planner.best_config(result["best_settings"], state.folder)
    files: dict[str, str | bytes] = {
        "best.yaml": as_yaml(best),
        "ranking.txt": ranking.table(result) + "\n",
        "curves.png": plot_curves(result),
    }
    owned = SweepFolder(state.folder).files
    for name, content in files.items():
        owned.write(name, content)
        parent.request(partial(StoredRun.add_file, name=name, content=content))
    report, page = state.folder / "report.html", partial(_page, queue, winner, result)
    result["report"] = write_report(owned, report.name, page, terminal.warn)
    publishing.send_report(parent, report, planner.base.mlflow)
    count, found = len(state.trials), result["best_settings"] | {"trial": winner.name}
    parent.request(lambda run: run.add_table(f"ranking-{count}.json", ranking.rows(result)))
    parent.request(lambda run: run.describe({}, {f"best.{k}": v for k, v in found.items()}))
    parent.log(count, {f"best_{name}": value for name, value in winner.metrics.items()})
    return result


def _page(queue: TrialQueue, winner: Trial, result: dict[str, Any]) -> dict[str, Any]:
    """The winner's report, under the ranking. Whichever trial came first scored the base model."""
    state, planner = queue.state, queue.planner
    folder, inputs = state.folder_of(winner), planner.inputs_of(winner.config)
    key = planner.baseline_key(winner.config)
    alike = (state.folder_of(t) for t in state.learning if planner.baseline_key(t.config) == key)
    scorer = next((other for other in alike if other.baseline.exists()), folder)
    spec, won = report_spec(planner.config_of(winner.config)), storage.read_json(folder.result)
    page = of_run(spec, inputs.task, inputs.corpora, folder, won, scorer.baseline, inputs.findings)
    return page | {
        "title": f"{state.folder.name}: trial {winner.number} won",
        "warnings": result["warnings"] + won["warnings"],
        "ranking": ranking.rows(result),
        "sweep_plot": b64encode((state.folder / "curves.png").read_bytes()).decode(),
    }
