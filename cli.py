"""The commands: arguments in, one library call, results out.

Each command imports its part when it runs, since importing torch costs seconds.
"""

import atexit
import functools
import gc
import io
import json
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from migrate.errors import MigrateError

if TYPE_CHECKING:
    from migrate.support.terminal import Report

BAD_INPUT = 2
INTERRUPTED = 130
PATH = click.Path(path_type=Path, readable=False)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="t7-migrate")
def main() -> None:
    """Move Torch7 models and early PyTorch code to today's PyTorch, with the same numbers.

    Exit status: 0 when all is well, 1 for a mismatch, an inconclusive check or open findings, 2 for
    bad input. `convert` exits with 0 also if it had no input to verify on, and says "not verified".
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

        from migrate.support.process import cleaning_up_on_termination
        from migrate.support.terminal import plain_console, printable

        def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
            click.echo(f"warning: {printable(message)}", err=True)

        def refuse(message: str) -> NoReturn:
            click.echo(f"error: {printable(message)}", err=True)
            if output_format == "json":
                click.echo(json.dumps({"ok": False, "error": message}))
            sys.exit(BAD_INPUT)

        try:
            # A plug-in or a hand-written port may print, and stdout is the report's.
            with (
                warnings.catch_warnings(),
                redirect_stdout(sys.stderr),
                cleaning_up_on_termination(),
            ):
                warnings.showwarning = show_warning
                report = command(**arguments)
        except MigrateError as error:
            refuse(str(error))
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            refuse(f"{place}{error.strerror or error}. Check the path and the free space.")
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(INTERRUPTED)
        try:
            if output_format == "json":
                click.echo(json.dumps(report.to_json(), indent=2, allow_nan=False))
            else:
                report.show(plain_console())
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects.
        except OSError as error:
            click.echo(f"error: cannot write the report: {error.strerror}.", err=True)
            # Python would try the unwritten rest again as it exits.
            sys.stdout = io.StringIO()
            sys.exit(BAD_INPUT)
        sys.exit(report.exit_status)

    return run


def shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[,x\s]\s*", text.strip("()[] ,"))
    if not all(re.fullmatch(r"[0-9]{1,9}", size) and int(size) for size in sizes):
        raise click.BadParameter(f"{text!r} is not a shape. Write it like 2,3,224,224.")
    return tuple(map(int, sizes))


def pair(text: str) -> tuple[str, str]:
    new, _, old = text.partition("=")
    if not (new and old):
        raise click.BadParameter(f"{text!r} is not a pair. Write it like features.0=1.1.")
    return new, old


def assignment(text: str) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not (name.strip() and sign):
        raise click.BadParameter(f"{text!r} sets nothing. Write it like opt.depth=20.")
    return name.strip(), value.strip()


def lua_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_LUA_OPTIONS):
        command = option(command)
    return command


def with_given(options: dict[str, Any]) -> dict[str, Any]:
    """Gather what a command's options tell the Lua into one, called `given`."""
    from migrate.lua.given import Given, typed_value

    settings = {name: typed_value(text) for name, text in options.pop("settings")}
    environment, words = dict(options.pop("environment")), options.pop("script_arguments")
    given = Given(settings, environment, words, options.pop("weights_key", None))
    return options | {"given": given}


key_option = click.option(
    "--key", metavar="PATH", help="Where the model is in a table, such as protos.rnn."
)
plugin_option = click.option(
    "--plugin", "plugins", multiple=True, type=PATH, help="A Python file with your own layers."
)
_LUA_OPTIONS = [
    click.option(
        "--lua", multiple=True, type=PATH, metavar="DIR", help="A folder with the author's Lua."
    ),
    click.option(
        "--set",
        "settings",
        multiple=True,
        type=assignment,
        metavar="NAME=VALUE",
        help="A global of the Lua, or an argument of its function, such as opt.depth=20.",
    ),
    click.option(
        "--env",
        "environment",
        multiple=True,
        type=assignment,
        metavar="NAME=VALUE",
        help="A variable of the environment, for the Lua.",
    ),
]
weights_key_option = click.option(
    "--weights-key", metavar="PATH", help="Where a script's flat vector is in that file."
)
input_option = click.option(
    "--input", "input_file", type=PATH, help="An input: .t7, .npy, .pt, .safetensors, PNG or JPEG."
)
input_shape_option = click.option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    type=shape,
    help="The input's shape, such as 2,3,224,224. Repeat it for several inputs.",
)
target_option = click.option(
    "--target", type=PATH, help="A criterion's target: a file of tensors, or one that it reads."
)
train_option = click.option("--train", is_flag=True, help="Use training mode.")
tolerance_option = click.option(
    "--tolerance", type=float, help="The error allowed, relative to each element's size."
)
html_option = click.option("--html", type=PATH, help="Also write the report as one HTML page.")


class ScriptCommand(click.Command):
    """After a .lua script, what follows `--` is the script's own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        end = end if any(word.endswith(".lua") for word in args[:end]) else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["script_arguments"] = tuple(args[end + 1 :])
        return rest


@main.command(cls=ScriptCommand)
@click.argument("file", type=PATH)
@key_option
@plugin_option
@lua_options
@click.option("--all", "full", is_flag=True, help="Show every layer and entry.")
@reporting
def inspect(file: Path, plugins: tuple[Path, ...], **options: Any) -> "Report":
    """Show a file's format, contents and layers."""
    from migrate.inspection import inspect_file
    from migrate.plugins.loader import using_plugins

    with using_plugins(plugins):
        return inspect_file(file, **with_given(options))


@main.command(cls=ScriptCommand)
@click.argument("files", nargs=-1, required=True, type=PATH)
@click.option("-o", "--out", type=PATH, help="The folder to write. [default: ./<stem>_pytorch]")
@key_option
@click.option("--all-models", is_flag=True, help="Convert every model in a checkpoint.")
@input_shape_option
@input_option
@target_option
@plugin_option
@lua_options
@click.option("--weights", type=PATH, help="For a script: a flat getParameters() vector.")
@weights_key_option
@click.option("--force", is_flag=True, help="Replace the files that convert writes in the folder.")
@click.option("--verify/--no-verify", default=True, help="Run the result and compare it.")
@click.option("--zero-based", is_flag=True, help="Make the model take ids and labels from 0.")
@click.option("--weights-format", type=click.Choice(["safetensors", "pth"]), default="safetensors")
@click.option(
    "--export",
    "exports",
    multiple=True,
    type=click.Choice(["pt2", "onnx"]),
    help="Also write the model in this format, for any batch size and image size.",
)
@reporting
def convert(files: tuple[Path, ...], out: Path | None, **options: Any) -> "Report":
    """Turn Torch7 models into standalone PyTorch code and weights.

    Early PyTorch checkpoints and data files become safetensors and JSON. With several files, each
    gets its own folder inside the one given with -o. A .lua script is run, with the arguments that
    follow `--`.
    """
    from migrate.conversion.batch import convert_files
    from migrate.conversion.options import ConvertOptions
    from migrate.support.terminal import spinner

    with spinner() as progress:
        return convert_files(files, out, ConvertOptions(**with_given(options)), progress)


@main.command(cls=ScriptCommand)
@click.argument("file", type=PATH)
@click.option("-o", "--out", type=PATH, default="layers.py", show_default=True)
@key_option
@lua_options
@input_shape_option
@input_option
@target_option
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@reporting
def skeleton(file: Path, out: Path, **options: Any) -> "Report":
    """Write a plug-in for a model's unknown layers, with only `forward` left to do.

    With --lua, each `forward` that can be translated is written too.
    """
    from migrate.inputs.options import SourceOptions
    from migrate.plugins.skeleton import write_skeleton

    return write_skeleton(file, out, SourceOptions(**with_given(options)))


@main.command(cls=ScriptCommand)
@click.argument("old", type=PATH)
@click.argument("new")
@key_option
@input_option
@input_shape_option
@target_option
@plugin_option
@lua_options
@click.option("--weights", type=PATH, help="A state dict, .t7 or flat vector for the port.")
@weights_key_option
@click.option(
    "--map", "pairs", multiple=True, type=pair, metavar="NEW=OLD", help="Pair two layers."
)
@train_option
@click.option("--device", default="cpu", help="Where the new side runs, such as cuda.")
@click.option("--compile", is_flag=True, help="Also check the port under torch.compile.")
@tolerance_option
@html_option
@click.option("--save-input", type=PATH, help="Save the probe that failed, as .safetensors.")
@click.option("--all", "shows_all", is_flag=True, help="Show every layer.")
@reporting
def check(
    old: Path, new: str, html: Path | None, save_input: Path | None, **options: Any
) -> "Report":
    """Compare a port with the old model, layer by layer, forward and backward.

    OLD is a .t7, a script or a recording. NEW is a converted folder, file.py:factory or
    package.module:factory.
    """
    from migrate.parity.check import run_check
    from migrate.parity.options import CheckOptions
    from migrate.support.terminal import spinner

    outputs = [path for path in (html, save_input) if path]
    with spinner() as progress:
        report = run_check(old, new, CheckOptions(outputs=outputs, **with_given(options)), progress)
    if save_input:
        report.save_input(save_input)
    if html:
        report.write_html(html)
    return report


@main.command()
@click.argument("model", required=False)
@click.option("-o", "--out", type=PATH, help="The recording to write, a .safetensors file.")
@click.option("--th", metavar="PATH", help="Torch7's interpreter. [default: th]")
@click.option("--require", "requires", multiple=True, help="A Lua package or file with classes.")
@click.option("--python", metavar="PATH", help="The Python that has the old PyTorch.")
@click.option("--weights", type=PATH, help="A state dict to load into a PyTorch model.")
@key_option
@input_option
@input_shape_option
@target_option
@train_option
@click.option("--script", type=PATH, help="Only write the recorder, to this .lua or .py file.")
@reporting
def record(**options: Any) -> "Report":
    """Run a model in its old interpreter, and save what every layer computed.

    MODEL is a .t7, or old PyTorch code as file.py:factory or package.module:factory.
    """
    from migrate.parity import record as recording

    return recording.record(**options)


@main.command()
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@tolerance_option
@html_option
@reporting
def diff(a: Path, b: Path, tolerance: float | None, html: Path | None) -> "Report":
    """Compare two files of tensors, and say how B differs from A."""
    from migrate.parity.diff import diff_files

    report = diff_files(a, b, tolerance)
    if html:
        report.write_html(html)
    return report


@main.command()
@click.argument("paths", nargs=-1, type=PATH)
@click.option("--write", is_flag=True, help="Change the files instead of printing a diff.")
@click.option("--check", is_flag=True, help="Change nothing; exit 1 if anything would change.")
@click.option("--unsafe-fixes", is_flag=True, help="Also make rewrites that change behaviour.")
@click.option("--swap-kernels", is_flag=True, help="Replace known C++ extensions; no compiler.")
@click.option("--from-torch", metavar="VERSION", help="The PyTorch that the code was written for.")
@click.option("--select", multiple=True, metavar="CODES", help="Only these rules or prefixes.")
@click.option("--ignore", multiple=True, metavar="CODES", help="Not these rules or prefixes.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave matching paths alone.")
@click.option("--explain", metavar="CODE", help="Describe a rule, or list them with 'all'.")
@reporting
def codemod(explain: str | None, **options: Any) -> "Report":
    """Rewrite code for PyTorch 0.1 to 1.13 so that it gives the same numbers today."""
    from migrate import codemods

    # Freeing the syntax trees one by one on exit would take a tenth of the run.
    atexit.register(gc.freeze)
    return codemods.explain(explain) if explain else codemods.run(**options)


@main.command(context_settings={"allow_interspersed_args": False})
@click.argument("script", type=PATH)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.option("--from-torch", metavar="VERSION", help="The PyTorch that the code was written for.")
@click.option("--write", is_flag=True, help="Change the files instead of printing a diff.")
@click.option("--unsafe-fixes", is_flag=True, help="Let torch.load run the code in a file.")
@click.option(
    "--steps", type=click.IntRange(min=1), metavar="N", help="Stop after N optimizer steps."
)
@reporting
def audit(
    script: Path,
    arguments: tuple[str, ...],
    from_torch: str | None,
    write: bool,
    unsafe_fixes: bool,
    steps: int | None,
) -> "Report":
    """Run a ported script with the old meaning put back, and mend the lines that need it.

    This runs your code. Everything after SCRIPT is passed to it, and its output goes to stderr.
    """
    from migrate.audit.command import audit

    return audit(
        script,
        arguments,
        from_torch=from_torch,
        write=write,
        unsafe_fixes=unsafe_fixes,
        steps=steps,
    )
