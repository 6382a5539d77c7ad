"""The `whisper-ray` command."""

import gc
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from whisper_ray import api, process
from whisper_ray.errors import RunError, WhisperRayError
from whisper_ray.redaction import redacted_stderr

Result = dict[str, Any]
Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CONFIG.yaml] [key=value ...]",
        help="Later ones win. The main keys: model, data.train, data.eval, data.language, output, "
        "train.epochs, train.batch_size, train.learning_rate, workers.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


class _Verbs(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
        with redacted_stderr():  # an error of usage quotes the word that it could not place
            return super().main(*arguments, **options)


app = typer.Typer(
    cls=_Verbs,
    help="Fine-tune Whisper and mT5 on Ray and DeepSpeed, without paying for padding.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(version("whisper-ray"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _add(verb: Callable[..., Result]) -> None:
    @app.command(verb.__name__, help=verb.__doc__)
    def command(words: Words = None, as_json: AsJson = False) -> None:
        failure: WhisperRayError | None = None
        try:
            with redirect_stdout(sys.stderr):  # standard output is for the result alone
                result = verb(*words or [])
        except WhisperRayError as error:
            result, failure = error.report, error
        except OSError as error:
            result, failure = {}, RunError(f"{error}. Mend that, then run the command again.")
        except KeyboardInterrupt as stop:
            result, failure = {}, RunError(str(stop) or "Stopped.")
        if not failure or (result and verb in (api.check, api.doctor)):
            from whisper_ray.cli.summaries import OF_VERBS

            typer.echo(OF_VERBS[verb.__name__](result), err=as_json)
        if failure:
            typer.secho(str(failure), err=True, fg="red")
            result = result | {"error": str(failure)}
        if as_json:
            from whisper_ray.storage import to_json

            typer.echo(to_json(result, indent=2))
        raise typer.Exit(failure.exit_status if failure else 0)


for _name in (
    "demo",
    "check",
    "label",
    "plan",
    "train",
    "tune",
    "evaluate",
    "predict",
    "export",
    "doctor",
):
    _add(getattr(api, _name))


def main() -> None:
    process.is_ours = True
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Ray is stopped too
    gc.set_threshold(100_000)  # or a fifth of the time of torch's imports goes to the collector
    app(prog_name="whisper-ray")
