"""The manual's examples run as they stand.

A page's ``python`` blocks share one namespace, and they and its commands share one folder, which holds
``examples``. In a ``console`` block, the lines below a command are what it must print.
"""

import re
import shlex
import shutil
import sys

import matplotlib
import pytest

from .terminal import ROOT, in_new_process, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(^|\| *)(python -m )?gpuoutlier ")


def commands(language, block):
    """Each of a block's calls of gpuoutlier, with its output if the block shows that."""
    block = block.replace("\\\n", "")
    if language == "console":
        found = [part.partition("\n")[::2] for part in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]]
    else:
        found = [(line, "") for line in block.splitlines()]
    return [(line, shown) for line, shown in found if COMMAND.search(line)]


def run_command(line):
    words = shlex.split(line, comments=True)
    if "--scheduler" in words:  # no cluster is at the manual's address, so only the options are checked
        return run(*words[words.index("gpuoutlier") + 1 :], "--help")
    if re.search("[|<>&]", line):
        python = shlex.quote(sys.executable)
        line = COMMAND.sub(lambda found: f"{found[1]}{python} -m gpuoutlier ", line)
        return in_new_process("bash", "-c", line)
    return run(*words[words.index("gpuoutlier") + 1 :])


@pytest.mark.filterwarnings("ignore::gpuoutlier.FallbackWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    source, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(source):
        language, code = block.groups()
        if language == "python":
            padding = "\n" * source.count("\n", 0, block.start(2))  # a traceback then names the page's line
            exec(compile(padding + code, str(page), "exec"), namespace)
        for line, shown in commands(language, code) if language in ("sh", "bash", "shell", "console") else ():
            result = run_command(line)
            assert result.code == 0, f"{line}\n{result.notes}"
            assert "error:" not in result.notes, line
            printed = iter((result.notes + result.text).splitlines())
            for expected in shown.splitlines():
                assert expected.strip() in ("", "...") or expected.rstrip() in printed, f"{line}: {expected}"
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub("`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text(encoding="utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
