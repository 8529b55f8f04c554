"""From a command's options to its data and the library's keywords."""

import codecs
import contextlib
import dataclasses
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import inputs, scaling, text
from ..methods import METHODS, Method
from ..metrics import METRICS
from ..tables import selection, source
from ..tables.layout import Reading
from ..tables.selection import Selection, Wishes
from .app import Options

METHOD_OPTIONS = ("radius", "bandwidth", "extent", "regions")
SEPARATORS = {"tab": "\t", r"\t": "\t", "space": " "}
SECONDS_TO_CONNECT = 10


@dataclasses.dataclass
class Task:
    options: Options
    method: Method
    data: Selection
    known: Selection | None
    shared: dict[str, Any]
    """The keywords that `score`, `top` and `explain` all take."""
    own: dict[str, Any]
    """The method's options, and the cluster."""
    notes: list[str] = dataclasses.field(default_factory=list)

    def say(self, *notes: str) -> None:
        for note in notes:
            self.notes.append(note)
            if not self.options.quiet:
                print(text.printable(note), file=sys.stderr)

    def call[T](self, function: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Call the library on the complete rows. Its refusals are put in the terms of the files."""
        try:
            return function(self.data.values, *arguments, **self.shared, **keywords)
        except (ValueError, TypeError) as error:
            raise ValueError(self._translate(str(error))) from error

    def _translate(self, message: str) -> str:
        data = (
            self.known
            if self.known and re.search(r"^(the )?reference|^rows|of (the )?reference", message)
            else self.data
        )
        words: dict[str, Callable[[re.Match[str]], str]] = {
            r"\b(rows?) (\d+)(?: and (\d+))?": lambda found: (
                f"{found[1]} "
                + " and ".join(str(data.rows[int(i)] + data.source.first) for i in found.groups()[1:] if i)
            ),
            r"\bcolumn (\d+)": lambda found: f"column {data.names[int(found[1])]!r}",
            r"\bk=": lambda _: "-k ",
            rf"\b(scale|memory|metric|{'|'.join(METHOD_OPTIONS)})=(None|'\w+')?": lambda found: (
                f"--{found[1]} {(found[2] or '').strip(chr(39)).lower()}".strip()
            ),
            r"\bx\b": lambda _: self.data.source.name,
        }

        def replace(found: re.Match[str]) -> str:
            return next(
                say(match) for pattern, say in words.items() if (match := re.fullmatch(pattern, found[0]))
            )

        return re.sub("|".join(words), replace, message)


@contextlib.contextmanager
def prepare(options: Options) -> Iterator[Task]:
    """Check the options, and only then read the files."""
    inputs.one_of(options.method, METHODS, "--method")
    inputs.one_of(options.metric, METRICS, "--metric")
    inputs.one_of(options.scale or "none", (*scaling.SCALES, "none"), "--scale")
    method, reading, memory = METHODS[options.method], _reading(options), _bytes(options.memory)
    own = _method_options(options, method)
    method.check(own | {"regions": None}, options.metric)
    for name, value in (("-k", options.k), ("--threads", options.threads)):
        inputs.whole_number(1 if value is None else value, name)
    if options.file == options.reference == source.STDIN:
        raise ValueError("standard input can be the file or the reference, but not both")
    regions = options.regions if options.regions and not options.regions.isdecimal() else None
    wishes = Wishes(options.id, options.columns or (), options.exclude or (), regions)
    with contextlib.ExitStack() as stack:
        if options.scheduler:
            own["client"] = stack.enter_context(_connect(options.scheduler))
        ours = stack.enter_context(source.load(options.file, reading, options.threads))
        theirs = None
        if options.reference:
            theirs = stack.enter_context(source.load(options.reference, reading, options.threads))
        data, known = selection.select(ours, theirs, wishes)
        if options.regions:
            own["regions"] = (
                selection.region_labels(known or data, regions) if regions else int(options.regions)
            )
        if options.metric == "haversine" and not options.columns:
            _latitude_first(data, known)
        mixed_units = (known or data).source.array is None and options.metric not in ("cosine", "haversine")
        scale = options.scale or ("robust" if mixed_units else "none")
        shared = {
            "method": method.name,
            "k": options.k,
            "reference": known and known.values,
            "metric": options.metric,
            "scale": None if scale == "none" else scale,
            "device": options.device,
            "threads": options.threads,
            "memory": memory,
            "progress": False if options.quiet else None,
        }
        yield Task(options, method, data, known, shared, own)


def _method_options(options: Options, method: Method) -> dict[str, Any]:
    given = {name: value for name in METHOD_OPTIONS if (value := getattr(options, name)) is not None}
    for name in given:
        if name not in method.options:
            owners = " or ".join(other.name for other in METHODS.values() if name in other.options)
            raise ValueError(f"--{name} goes with --method {owners}, not {method.name}")
    return given


def _reading(options: Options) -> Reading:
    separator = SEPARATORS.get(options.separator or "", options.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"--separator must be one character, tab or space, not {separator!r}")
    inputs.one_of(options.decimal or ".", (".", ","), "--decimal")
    try:
        "".encode(options.encoding)
        encoding = codecs.lookup(options.encoding).name
    except LookupError:
        raise ValueError(f"unknown --encoding {options.encoding!r}; try utf-8, cp1252 or utf-16") from None
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    return Reading(separator, options.decimal, options.header, encoding, options.missing or (), options.array)


def _bytes(size: str | None) -> int | None:
    if size is None:
        return None
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", size.lower())):
        raise ValueError(f"--memory must be a size such as 500MB or 2GiB, not {size!r}")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " "))


def _latitude_first(*selections: Selection | None) -> None:
    """Swap two columns whose names show that the longitude comes first."""
    chosen = [each for each in selections if each]
    names = [name.lower() for name in chosen[-1].names]
    if len(names) == 2 and "lat" in names[1] and re.search("lon|lng", names[0]) and "lat" not in names[0]:
        for each in chosen:
            each.used, each.values = each.used[::-1], np.ascontiguousarray(each.values[:, ::-1])


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise ValueError("--scheduler needs Dask; install gpuoutlier with its dask extra") from None
    try:
        return distributed.Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"cannot reach a Dask scheduler at {address} ({error}); check that it runs there"
        ) from error
