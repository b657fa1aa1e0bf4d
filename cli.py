"""The commands: arguments in, one library call, results out.

Each command imports its part when it runs, since importing torch costs seconds.
"""

import functools
import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from migrate.errors import MigrateError

if TYPE_CHECKING:
    from migrate.terminal import Report

BAD_INPUT = 2
INTERRUPTED = 130
PATH = click.Path(path_type=Path, readable=False)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="t7-migrate")
def main() -> None:
    """Move Torch7 models and early PyTorch code to today's PyTorch, with the same numbers.

    Exit status: 0 when all is well, 1 for a mismatch or open findings, 2 for bad input.
    """


def reporting(command: Callable[..., "Report"]) -> Callable[..., None]:
    """Give a command `--format`, print its report, and turn bad input into a message."""

    @click.option(
        "--format",
        "output_format",
        type=click.Choice(["text", "json"]),
        default="text",
        help="With json, stdout holds only JSON.",
    )
    @functools.wraps(command)
    def run(output_format: str, **arguments: Any) -> None:
        from contextlib import redirect_stdout

        from migrate.terminal import plain_console, printable

        def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
            click.echo(f"warning: {printable(message)}", err=True)

        try:
            # A plug-in or a hand-written port may print, and stdout is the report's.
            with warnings.catch_warnings(), redirect_stdout(sys.stderr):
                warnings.showwarning = show_warning
                report = command(**arguments)
        except MigrateError as error:
            click.echo(f"error: {printable(error)}", err=True)
            if output_format == "json":
                click.echo(json.dumps({"ok": False, "error": str(error)}))
            sys.exit(BAD_INPUT)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(INTERRUPTED)
        if output_format == "json":
            click.echo(json.dumps(report.to_json(), indent=2, allow_nan=False))
        else:
            report.show(plain_console())
        sys.exit(report.exit_status)

    return run


@main.command()
@click.argument("paths", nargs=-1, type=PATH)
@click.option("--write", is_flag=True, help="Change the files instead of printing a diff.")
@click.option("--check", is_flag=True, help="Change nothing; exit 1 if anything would change.")
@click.option("--unsafe-fixes", is_flag=True, help="Also make rewrites that change behaviour.")
@click.option("--from-torch", metavar="VERSION", help="The PyTorch that the code was written for.")
@click.option("--select", multiple=True, metavar="CODES", help="Only these rules or prefixes.")
@click.option("--ignore", multiple=True, metavar="CODES", help="Not these rules or prefixes.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave matching paths alone.")
@click.option("--explain", metavar="CODE", help="Describe a rule, or list them with 'all'.")
@reporting
def codemod(explain: str | None, **options: Any) -> "Report":
    """Rewrite code for PyTorch 0.1 to 1.4 so that it gives the same numbers today."""
    from migrate import codemods

    return codemods.explain(explain) if explain else codemods.run(**options)
