"""The command line. ``app`` declares it and imports nothing heavy; ``commands`` does the work."""

import importlib.util
import io
import sys
from collections.abc import Sequence

NEEDS = ("duckdb", "matplotlib", "rich", "typer")


def main(argv: Sequence[str] | None = None) -> None:
    """Run one command, and exit."""
    if lacking := [name for name in NEEDS if not importlib.util.find_spec(name)]:
        sys.exit(
            f"error: the command line needs {', '.join(lacking)}; "
            'install gpuoutlier with its cli extra, as in: pip install ".[cli]"'
        )
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    from .app import run

    run(list(sys.argv[1:] if argv is None else argv))
