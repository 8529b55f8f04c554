"""Runs one command: ``python -m bench [--cpu-time] [--device cuda] [COMMAND] [its arguments]``."""

import argparse
import ast
import importlib
import os
import sys
import time
import warnings
from pathlib import Path

import gpuoutlier

from . import measure, report

DEFAULT = "headline"


def commands() -> dict[str, str]:
    """Each module that has a ``main``, and its first line. None is imported, since some need a GPU."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        module = ast.parse(path.read_text(encoding="utf-8"))
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in module.body):
            found[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return found


def main(argv: list[str]) -> None:
    known = commands()
    parser = argparse.ArgumentParser(
        "python -m bench",
        usage="%(prog)s [--cpu-time] [--device DEVICE] [COMMAND] [its arguments]",
        description="Real data is read from the folder that GPUOUTLIER_DATA names.",
        epilog=f"commands ({DEFAULT} by default):\n" + "\n".join(f"  {n:<12}{s}" for n, s in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], help="cuda runs the command of that name")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, on a busy machine")
    options, rest = parser.parse_known_args(argv)
    asks_help = bool({"-h", "--help"} & set(rest))
    if options.device == "cuda":
        name = "cuda"
    elif rest and not rest[0].startswith("-"):
        name = rest.pop(0)
    elif asks_help:
        parser.print_help()
        return
    else:
        name = DEFAULT
    if name not in known:
        parser.error(f"unknown command {name!r}; choose from {', '.join(known)}")
    if options.cpu_time:
        measure.clock = time.process_time
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or a peer's waiting would count as work
    warnings.simplefilter("error", gpuoutlier.FallbackWarning)
    command = importlib.import_module(f".{name}", __package__)
    if not asks_help:
        report.header(argv)
    command.main(rest)


if __name__ == "__main__":
    main(sys.argv[1:])
