"""The commands and their options."""

import contextlib
import dataclasses
import inspect
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import __version__, text

app = typer.Typer(
    help="Find the rows of a file that lie far from their nearest neighbours, and say why.",
    epilog="Start with: gpuoutlier top FILE",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help takes as long again to load
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


METHODS = "knn (default), kth, db, lof, knnlof, cof, rdos, inflo, loop, ldof, odin or abod."
SCALES = "robust, standard, minmax or none. Default: robust, but none for arrays, cosine and haversine."
FILE = "CSV, TSV, Parquet, .npy or .npz, gzipped or not; - is standard input."


@dataclasses.dataclass(frozen=True)
class Options:
    """What `top` and `score` share."""

    file: Annotated[str, typer.Argument(metavar="FILE", help=FILE, show_default=False)]
    output: Annotated[
        Path | None, _option("FILE", "Write here, not to standard output.", "-o", "--output")
    ] = None
    format: Annotated[
        str | None,
        _option("NAME", "table, csv, tsv, json or parquet. Default: by the name after -o.", "--format"),
    ] = None
    k: Annotated[int | None, _option("COUNT", "Neighbours. Default: by method and rows.", "-k")] = None
    method: Annotated[str, _option("NAME", METHODS, "--method")] = "knn"
    metric: Annotated[
        str, _option("NAME", "euclidean (default), manhattan, chebyshev, cosine or haversine.", "--metric")
    ] = "euclidean"
    scale: Annotated[str | None, _option("NAME", SCALES, "--scale")] = None
    reference: Annotated[
        str | None, _option("FILE", "Known rows to take the neighbours from.", "--reference")
    ] = None
    id: Annotated[str | None, _option("COLUMN", "The column that names the rows.", "--id")] = None
    columns: Annotated[list[str] | None, _option("A,B", "Score only these columns.", "--columns")] = None
    exclude: Annotated[list[str] | None, _option("A,B", "Leave these columns out.", "--exclude")] = None
    radius: Annotated[float | None, _option("NUMBER", "For db: its distance, after scaling.", "--radius")] = (
        None
    )
    bandwidth: Annotated[float | None, _option("NUMBER", "For rdos: the kernel's width.", "--bandwidth")] = (
        None
    )
    extent: Annotated[float | None, _option("NUMBER", "For loop: its deviations.", "--extent")] = None
    regions: Annotated[
        str | None, _option("COLUMN", "For knnlof: a column of labels, or a count.", "--regions")
    ] = None
    separator: Annotated[str | None, _option("CHAR", "Between fields; also tab or space.", "--separator")] = (
        None
    )
    decimal: Annotated[str | None, _option("CHAR", "The decimal mark, . or ,", "--decimal")] = None
    header: Annotated[
        bool | None,
        typer.Option("--header/--no-header", help="Whether a row names the columns.", show_default=False),
    ] = None
    missing: Annotated[list[str] | None, _option("WORD", "Also count this as missing.", "--missing")] = None
    encoding: Annotated[str, _option("NAME", "Of text files. Default: UTF-8.", "--encoding")] = "utf-8"
    array: Annotated[str | None, _option("NAME", "Which array of an .npz file.", "--array")] = None
    device: Annotated[str | None, _option("NAME", "cpu (default), cuda or cuda:N.", "--device")] = None
    threads: Annotated[int | None, _option("COUNT", "Use at most this many.", "--threads")] = None
    memory: Annotated[str | None, _option("SIZE", "A limit for the search, such as 2GB.", "--memory")] = None
    scheduler: Annotated[str | None, _option("ADDRESS", "Run on this Dask cluster.", "--scheduler")] = None
    quiet: Annotated[bool, typer.Option("-q", "--quiet", help="Show no notes and no progress.")] = False


def _command(function: Callable[..., None]) -> None:
    """Declare a command that takes the shared `Options` first, and then its own."""
    file, *shared = inspect.signature(Options).parameters.values()
    own = list(inspect.signature(function).parameters.values())[1:]

    def command(**given: Any) -> None:
        mine = {parameter.name: given.pop(parameter.name) for parameter in own}
        with _plain_errors():
            function(Options(**given), **mine)

    parameters = [file, *own, *shared]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(function.__name__, help=function.__doc__)(command)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Show a mistake or a warning as one line, and clean up when told to end."""

    shown = set()

    def show(kind: str, message: object) -> None:
        if (line := f"{kind}: {text.printable(message)}") not in shown:
            shown.add(line)
            print(line, file=sys.stderr)

    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda message, *_, **__: show("warning", message)
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        try:
            yield
        except BrokenPipeError:
            raise  # Typer ends quietly
        except Exception as error:
            if isinstance(error, RuntimeError) and str(error) == "Query interrupted":  # Ctrl-C inside DuckDB
                raise KeyboardInterrupt from None
            if (message := _message(error)) is None:
                raise
            show("error", message)
            raise typer.Exit(1) from None


def _message(error: Exception) -> str | None:
    """What to tell the user, or None if the fault is ours."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror.lower()}" if error.filename else error.strerror.lower()
    if isinstance(error, MemoryError):
        return "there is not enough memory for this job; use fewer rows or columns"
    if type(error).__module__.endswith("duckdb"):  # such as a full disk
        return str(error).splitlines()[0]
    return str(error) if isinstance(error, ValueError | TypeError | OSError) else None


@_command
def top(
    options: Options,
    n: Annotated[int, _option("COUNT", "How many rows to list. Default: 30.", "-n")] = 30,
    report: Annotated[Path | None, _option("FILE", "Also write an HTML page with plots.", "--report")] = None,
) -> None:
    """List the most outlying rows, and the columns responsible."""
    from . import commands

    commands.top(options, n, report)


@_command
def score(options: Options) -> None:
    """Write every row, in order, with its score."""
    from . import commands

    commands.score(options)


@app.command()
def info() -> None:
    """Show versions, devices and engines."""
    from ..config import show_config

    show_config()


@app.callback(invoke_without_command=True)
def _version(
    version: Annotated[bool, typer.Option("--version", help="Show the version and exit.")] = False,
) -> None:
    if version:
        print(f"gpuoutlier {__version__}")
        raise typer.Exit


def run(arguments: list[str]) -> None:
    """Run one command, and exit. Plain calls for help skip the parser, which would first load Pydantic."""
    group: Any = typer.main.get_command(app)
    if arguments[-1:] in (["--help"], ["-h"]) and len(arguments) <= 2:
        context = group.context_class(group, info_name="gpuoutlier", **group.context_settings)
        if len(arguments) == 2 and (command := group.commands.get(arguments[0])):
            context = command.context_class(command, context, arguments[0])
        if len(arguments) == 1 or context.parent:
            with contextlib.suppress(BrokenPipeError):
                sys.stdout.write(context.get_help() + "\n")
            sys.exit(0)
    group(arguments, prog_name="gpuoutlier")
