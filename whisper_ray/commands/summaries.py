"""Each verb's result in words: what was found or gained, and what to run next."""

import shlex
from collections.abc import Iterator
from typing import Any

from whisper_ray.data.index import CHOSEN
from whisper_ray.errors import counted
from whisper_ray.inference import formats
from whisper_ray.locations import locate
from whisper_ray.metrics import show_score
from whisper_ray.reporting import plan_text, skills
from whisper_ray.reporting.terminal import duration
from whisper_ray.tuning import ranking

_REJECTS_SHOWN, _GROUPS_SHOWN = 10, 6


def check(report: dict[str, Any]) -> str:
    lines = []
    corpora = list(filter(None, (report, report["eval"])))
    for corpus in corpora:
        hours = f", {corpus['hours']:.2f} hours" if corpus["hours"] else ""
        name = f"{len(corpus['corpora'])} corpora" if "corpora" in corpus else corpus["path"]
        name = f"data.eval, from {name}" if corpus is not report else name
        lines.append(f"{name}: {corpus['kept']:,} of {corpus['rows']:,} rows kept{hours}")
        lines += [f"  the first: {corpus['first']}"] if corpus["first"] else []
        lines += [f"  rejected as {why}: {count:,}" for why, count in corpus["rejected"].items()]
        lines += [f"  {_describe_reject(r)}" for r in _worth_showing(corpus["rejects"])]
        if shares := corpus.get("unknown_share"):
            each = ", ".join(f"{share:.2%} in {side}s" for side, share in shares.items())
            lines.append(f"  unknown tokens: {each}")
        lines += [f"  {line}" for line in _figures(corpus)]
        lines += [f"  {note}" for note in corpus["notes"]]
        lines += [f"  WARNING: {finding['message']}" for finding in corpus["findings"]]
    if any(corpus["rejected"] for corpus in corpora):
        lines.append(f"Every rejected row is in {report['rejects_file']}.")
    if any(corpus["findings"] for corpus in corpora):
        lines.append(f"Every row warned of is in {report['findings_file']}.")
    return "\n".join([*lines, *_suspects(report)])


def _suspects(report: dict[str, Any]) -> Iterator[str]:
    if "suspects" not in report:
        return
    yield f"Probably wrong: {counted(report['probably_wrong'], 'transcript')}. The most doubtful:"
    for row in report["suspects"][:_REJECTS_SHOWN]:
        yield "  {score:5.2f} {id}: {text!r:.60}, heard as {heard!r:.60}".format(**row)
    yield from (f"WARNING: {warning}" for warning in report["warnings"])
    yield f"Listen to them in {report['report']}."
    if report["probably_wrong"]:
        yield f"To train without them, add {shlex.quote('data.exclude=' + report['suspects_file'])}"


def _worth_showing(rejects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Faults need mending one by one. Of the user's own filters, one example each says enough."""
    faults = []
    examples: dict[str, dict[str, Any]] = {}
    for reject in rejects:
        if reject["reason"] in CHOSEN:
            examples.setdefault(reject["reason"], reject)
        else:
            faults.append(reject)
    return [*faults[:_REJECTS_SHOWN], *examples.values()]


def _describe_reject(reject: dict[str, Any]) -> str:
    file = f"{reject['file']}, " if "file" in reject else ""
    return f"{file}line {reject['line']}: {reject['detail']}"


def _figures(corpus: dict[str, Any]) -> Iterator[str]:
    for part in corpus.get("corpora", ()):
        yield f"{part['path']}: {part['kept']:,} usable rows of {part['rows']:,}"
    if joined := corpus.get("joined"):
        yield "{windows:,} of those join {segments:,} segments, by data.long_form".format(**joined)
    if "documents" in corpus:
        yield f"{counted(corpus['documents'], 'document')}; any other rows are taken for queries"
    for unit in ("seconds", "source_tokens"):
        if spread := corpus.get(unit):
            yield f"{unit.replace('_', ' ')}: " + ", ".join(f"{k} {v:g}" for k, v in spread.items())
    if "speakers" in corpus:
        share = corpus["largest_speaker_share"]
        yield f"{corpus['speakers']:,} speakers, of whom one has {share:.0%} of the time"
    if languages := corpus.get("languages"):
        yield "languages: " + ", ".join(f"{code} {count:,}" for code, count in languages.items())
    if "distinct_texts" in corpus:
        yield f"{corpus['distinct_texts']:,} different texts"
    if "window_fill" in corpus:
        yield f"at this batch size, windows will be {corpus['window_fill']:.0%} full, uncropped"


def labelling(result: dict[str, Any]) -> str:
    lines = [
        f"{counted(result['recordings'], 'recording')} of {_hours(result['hours_in'])}, with "
        f"{_hours(result['hours_of_speech'])} of speech, gave {counted(result['rows'], 'row')} of "
        f"{_hours(result['hours_kept'])}."
    ]
    if result["words_in"]:
        lines.append(
            f"  {result['words_kept']:,} of {result['words_in']:,} written words are kept, "
            f"and {result['words_not_spoken']:,} were not found in the speech."
        )
    if result["min_score"] is not None:
        lines.append(
            f"  {result['model_labelled']:,} rows are model-labelled, each with a score of "
            f"{result['min_score']:g} or more."
        )
    for reason, lost in result["left_out"].items():
        amount = f"{counted(lost['segments'], 'segment')}, {duration(3600 * lost['hours'])}"
        lines.append(f"  left out as {reason}: {amount}")
    if result["rejected"]:
        lines.append(f"  {counted(result['rejected'], 'recording')} could not be read.")
    manifest = shlex.quote(f"data.train={result['manifest']}")
    return "\n".join(
        [
            *lines,
            *(f"WARNING: {warning}" for warning in result["warnings"]),
            f"Listen to samples in {result['report']}. All that was left out is in "
            f"{result['left_out_file']}. Next:",
            f"  whisper-ray train model=openai/whisper-small {manifest} output=runs/first",
        ]
    )


def _hours(hours: float) -> str:
    return f"{hours:.2f} hours" if hours >= 2 else f"{60 * hours:.1f} minutes"


def plan(report: dict[str, Any]) -> str:
    rows, source, target = report["heaviest_pass"].values()
    lines = [
        f"fits: {str(report['fits']).lower()}",
        f"{report['parameters']:,} parameters ({report['trained_parameters']:,} trained) at batch "
        f"{report['batch_size']}, on {report['hardware']}",
        f"{'Plan' if report['fits'] else 'Nearest'}: {plan_text.layout_line(report)}",
        f"Heaviest pass: {rows} x ({source:,} + {target:,}) positions, by the "
        + report["lengths_from"],
    ]
    for side, title in {"device": "Each worker", "host": "Each host", "disk": "Disk"}.items():
        free = report.get(f"{side}_available_gib")
        lines += [
            "",
            f"{title:<16}{report[f'{side}_gib']:>7.2f} GiB" + (f" of {free:.2f}" if free else ""),
        ]
        parts = [(k, v) for k, v in report[f"{side}_parts_gib"].items() if k != "checkpoint"]
        lines += [f"  {part.replace('_', ' '):<14}{gib:>7.2f}" for part, gib in parts if gib]
    if temporary := report["temporary_disk_gib"]:
        lines.append(f"Each host also needs {temporary:.2f} GiB of temporary disk.")
    lines += ["", "Totals are peaks: generation never meets activations."]
    if report["device"] == "cuda":
        lines.append("Figures for a GPU are estimates.")
    if report["workers"] > 1 and report["idle_share"] is not None:
        lines.append(
            f"At this batch size workers would idle {report['idle_share']:.0%} of the time."
        )
    lines += filter(None, [plan_text.time_line(report), *report["notes"]])
    return "\n".join(lines + ["", plan_text.refusal(report)] * (not report["fits"]))


def training(result: dict[str, Any]) -> str:
    seconds, model = result["seconds"], locate(result["model_dir"])
    lines = [
        "",
        f"Trained {counted(result['steps'], 'update')} on "
        f"{counted(result['examples_seen'], 'example')}, "
        f"{result['examples_per_second']:.1f} a second.",
        f"Time: {duration(seconds['total'])} in all; training {duration(seconds['train'])} "
        f"({seconds['data_wait'] / (seconds['train'] or 1):.1%} of it waiting for data), "
        f"evaluation {duration(seconds['eval'])}, saving {duration(seconds['checkpoint'])}, "
        f"start-up {duration(seconds['startup'])}.",
    ]
    if cpus := result.get("data_cpus_per_trainer"):  # a stored result may be older than this field
        is_starved = result["limited_by"] == "data"
        lines.append(
            f"{result['limited_by'].capitalize()} was the limit. To stay fed, each trainer needs "
            f"{cpus:.2g} CPUs of preprocessing."
            + " Add CPU nodes, or bring the data nearer."
            * is_starved
        )
    if result["stopped_early"]:
        lines.append(
            "It stopped early: its score had stopped improving, or a callback asked it to."
        )
    if result["model_step"] != result["steps"]:
        lines.append(f"The model is that of update {result['model_step']:,}, which scored best.")
    lines += result["restarts"]
    if result["adapter_dir"]:
        lines.append(f"The adapter is in {result['adapter_dir']}, and is merged into the model.")
    if left_out := result["rejected"] + result["skipped"]:
        lines.append(f"Left out: {counted(left_out, 'row')}, in {model.parent / 'rejected.jsonl'}.")
    if result["final"]:
        lines += ["", f"  {'':<12}{'before':>10}{'after':>10}"]
        for name, value in result["final"].items():
            before, after = show_score(name, result["baseline"][name]), show_score(name, value)
            lines.append(f"  {name:<12}{before:>10}{after:>10}")
        lines += _rivals(result)
    else:
        lines.append("Without data.eval, nothing shows whether the model got better.")
    if rows := skills.rows_of(result.get("skills")):
        lines += ["", f"  {'Skills, on small probes':<28}{'base':>8}{'tuned':>8}"]
        for row in rows:
            line = f"  {row['title']:<28}{row['before']:>8}{row['after']:>8}"
            lines.append(line + "  lost" * row["is_lost"])
    lines += [f"\nWARNING: {warning}" for warning in result["warnings"]]
    return "\n".join(
        [
            *lines,
            "",
            *_where_the_report_is(result),
            f"The model is in {model}, as a plain Hugging Face folder. Next:",
            f"  whisper-ray evaluate {shlex.quote(f'model={model.parent}')} data.eval=TABLE",
            f"  whisper-ray predict {shlex.quote(f'model={model.parent}')} data.input=FILE",
            _how_to_see(result["mlflow_uri"]),
        ]
    )


def sweep(result: dict[str, Any]) -> str:
    spent, whole = result["examples_seen"], result["examples_without_stopping"]
    return "\n".join(
        [
            "",
            ranking.table(result),
            *_rivals(result),
            "",
            f"The sweep took {duration(result['seconds'])}. "
            f"It learnt from {counted(spent, 'example')}, "
            f"{spent / whole:.0%} of running every trial out, and timed "
            f"{result['examples_timed']:,}.",
            *(f"WARNING: {warning}" for warning in result["warnings"]),
            f"The curves are in {result['plot']}, and the best model in {result['model_dir']}.",
            *_where_the_report_is(result),
            "To train with its settings, perhaps for longer:",
            f"  whisper-ray train {shlex.quote(result['best_config'])}",
            _how_to_see(result["mlflow_uri"]),
        ]
    )


def _how_to_see(uri: str) -> str:
    if uri.startswith("http"):
        return f"  open {uri} for the curves"
    return f"  mlflow ui --backend-store-uri {shlex.quote(uri)}"


def evaluation(result: dict[str, Any]) -> str:
    left_out = f" ({result['rejected']:,} more left out)" if result["rejected"] else ""
    lines, rival = (
        [f"{counted(result['examples'], 'example')}{left_out}, with 95% intervals"],
        result["against"],
    )
    for name, value in result["metrics"].items():
        line = (
            f"  {name:<12}{show_score(name, value):>10}{_span(name, result['intervals'].get(name))}"
        )
        if rival and (change := rival["differences"].get(name)):
            theirs, by = (show_score(name, v) for v in (rival["metrics"][name], change["value"]))
            line = f"{line:<44} against {theirs:>7}: {change['verdict']}, a change of {by}"
            line += _span(name, change["interval"])
        lines.append(line)
    lines += _rivals(result)
    metric = result["metric"]
    for kind, groups in result["by"].items():
        each = (
            f"{g['name'][:12]} {show_score(metric, g['metrics'][metric])}"
            for g in groups[:_GROUPS_SHOWN]
        )
        lines.append(
            f"{metric} by {kind}: {', '.join(each)}" + ", ..." * bool(groups[_GROUPS_SHOWN:])
        )
    if "looping" in result:
        lines.append(
            f"{result['looping']:,} outputs loop, and {result['invented']:,} more invent words."
        )
    return "\n".join(
        [
            *lines,
            *(f"WARNING: {warning}" for warning in result["warnings"]),
            f"Each prediction is in {result['predictions_file']}.",
            *_where_the_report_is(result),
        ]
    )


def _rivals(result: dict[str, Any]) -> Iterator[str]:
    titles = {"bm25": "BM25, a search by words", "fused": "Both, with retrieval.fuse=true"}
    for key, title in titles.items():
        if scores := result.get(key):
            yield f"{title}: " + ", ".join(f"{n} {show_score(n, v)}" for n, v in scores.items())
    if result.get("bm25", True) is None:
        yield "For BM25's scores beside these, set data.train to the model's documents."


def _span(name: str, interval: list[float] | None) -> str:
    return f"  ({' to '.join(show_score(name, end) for end in interval)})" if interval else ""


def _where_the_report_is(result: dict[str, Any]) -> list[str]:
    return [f"The report is {result['report']}."] if result.get("report") else []


def prediction(result: dict[str, Any]) -> str:
    if not result["files"]:
        return formats.render(result["predictions"], result["format"]).rstrip("\n")
    files = result["files"]
    more = f", and {len(files) - 1:,} more files beside it" * (len(files) > 1)
    left_out = f" Left out: {counted(result['rejected'], 'row')}." * bool(result["rejected"])
    return f"The predictions are in {files[0]}{more}.{left_out}"


def export(result: dict[str, Any]) -> str:
    pushed = f"\nIt is on the Hub, at {result['url']}." if result["url"] else ""
    lines = [
        f"{result['path']} holds the model: {result['format']}, {result['quantization']}, "
        f"{result['bytes'] / 2**20:,.0f} MiB."
    ]
    if (difference := result["difference"]) is not None:
        lines.append(
            f"It passed its check: in its own runtime, it is within {difference:.2%} of the source."
        )
    lines += [f"WARNING: {warning}" for warning in result["warnings"]]
    return "\n".join([*lines, "The README.md beside its weights says how to use it."]) + pushed


def doctor(result: dict[str, Any]) -> str:
    lines = ["{status:<8}{name}: {detail}".format(**check) for check in result["checks"]]
    return "\n".join(lines + ["", "All is ready to train."] * result["ok"])


OF_VERBS = {
    "demo": training,
    "check": check,
    "label": labelling,
    "plan": plan,
    "train": training,
    "tune": sweep,
    "evaluate": evaluation,
    "predict": prediction,
    "export": export,
    "doctor": doctor,
}
