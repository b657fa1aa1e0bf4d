"""The commands: arguments in, one library call, results out.

Each command imports its part when it runs, since importing torch costs seconds.
"""

import functools
import json
import re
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


def shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[,x\s]\s*", text.strip("()[] ,"))
    if not all(re.fullmatch(r"[0-9]{1,9}", size) and int(size) for size in sizes):
        raise ValueError(f"{text!r} is not a shape. Write it like 2,3,224,224.")
    return tuple(map(int, sizes))


key_option = click.option(
    "--key", metavar="PATH", help="Where the model is in a table, such as protos.rnn."
)
plugin_option = click.option(
    "--plugin", "plugins", multiple=True, type=PATH, help="A Python file with your own layers."
)
input_option = click.option(
    "--input", "input_file", type=PATH, help="An input, as .t7, .npy, .pt or .safetensors."
)
input_shape_option = click.option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    type=shape,
    help="The input's shape, such as 2,3,224,224. Repeat it for several inputs.",
)


@main.command()
@click.argument("file", type=PATH)
@key_option
@plugin_option
@click.option("--all", "full", is_flag=True, help="Show every layer and entry.")
@reporting
def inspect(file: Path, key: str | None, plugins: tuple[Path, ...], full: bool) -> "Report":
    """Show a file's format, contents and layers."""
    from migrate.inspection import inspect_file
    from migrate.plugins import load_plugins

    load_plugins(plugins)
    return inspect_file(file, key, full)


@main.command()
@click.argument("files", nargs=-1, required=True, type=PATH)
@click.option("-o", "--out", type=PATH, help="The folder to write. [default: ./<stem>_pytorch]")
@key_option
@input_shape_option
@input_option
@plugin_option
@click.option("--force", is_flag=True, help="Replace the files that convert writes in the folder.")
@click.option("--verify/--no-verify", default=True, help="Run the result and compare it.")
@click.option("--zero-based", is_flag=True, help="Make the model take ids and labels from 0.")
@click.option("--weights-format", type=click.Choice(["safetensors", "pth"]), default="safetensors")
@click.option(
    "--export",
    "exports",
    multiple=True,
    type=click.Choice(["pt2", "onnx"]),
    help="Also write the model in this format, with a dynamic batch size.",
)
@reporting
def convert(files: tuple[Path, ...], out: Path | None, **options: Any) -> "Report":
    """Turn Torch7 models into standalone PyTorch code and weights.

    Early PyTorch checkpoints and data files become safetensors and JSON. With several files, each
    gets its own folder inside the one given with -o.
    """
    from migrate.conversion.batch import convert_files
    from migrate.conversion.options import Options
    from migrate.terminal import spinner

    with spinner() as progress:
        return convert_files(files, out, Options(**options), progress)


@main.command()
@click.argument("file", type=PATH)
@click.option("-o", "--out", type=PATH, default="layers.py", show_default=True)
@key_option
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@reporting
def skeleton(file: Path, out: Path, key: str | None, force: bool) -> "Report":
    """Write a plug-in for a model's unknown layers, with only `forward` left to do."""
    from migrate.skeleton import write_skeleton

    return write_skeleton(file, out, key, force)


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
