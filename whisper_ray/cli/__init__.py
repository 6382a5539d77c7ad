"""The `whisper-ray` command."""

import gc
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from whisper_ray import api, process
from whisper_ray.errors import RunError, WhisperRayError
from whisper_ray.redaction import redacted_stderr

Result = dict[str, Any]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


class _Verbs(TyperGroup):
    def main(self, *arguments: Any, **options: Any) -> Any:
        with redacted_stderr():  # an error of usage quotes the word that it could not place
            return super().main(*arguments, **options)


class _Verb(TyperCommand):
    def format_epilog(self, context: Any, formatter: Any) -> None:
        from whisper_ray.cli.help import VERBS, key_rows, other_keys

        verb = str(self.name)
        with formatter.section("Keys"):
            formatter.write_dl(key_rows(verb))
            formatter.write_text(other_keys(verb))
        with formatter.section("Examples"):
            for words in VERBS[verb].examples:
                formatter.write(f"  whisper-ray {verb} {words}".rstrip() + "\n")


def _complete(ctx: typer.Context, incomplete: str) -> list[str]:
    from whisper_ray.cli.help import completions

    return completions(str(ctx.command.name), incomplete)


Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[CONFIG.yaml] [key=value ...]",
        help="Settings, of which later ones win.",
        autocompletion=_complete,
    ),
]

app = typer.Typer(
    cls=_Verbs,
    help="Fine-tune Whisper and mT5 on Ray and DeepSpeed, without paying for padding.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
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


def _add(verb: Callable[..., Any]) -> None:
    @app.command(verb.__name__, cls=_Verb, help=verb.__doc__)
    def command(words: Words = None, as_json: AsJson = False) -> None:
        result: Result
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
            from whisper_ray.commands.summaries import OF_VERBS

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
