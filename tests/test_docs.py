"""The examples in the README and the manual run, and print what the pages say.

A page's blocks run in order in one empty folder. `python` blocks share a namespace; in a `console` block each
`$ ` line must print the lines after it, where `...` stands for anything; a block with a title is saved as a file.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def run_console(block):
    if os.name != "posix" or not (bash := shutil.which("bash")):  # On Windows, bash may be another system's.
        pytest.skip("the manual's commands are written for bash")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, expected = re.split(r"(?<!\\)\n", entry, maxsplit=1)
        if command.split()[0] in ("cc", "gcc", "git", "node") and not shutil.which(command.split()[0]):
            pytest.skip(f"needs {command.split()[0]}")
        done = subprocess.run(
            [bash, "-c", command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env={**os.environ, "PATH": path, "PYTHONUTF8": "1"},
        )
        pattern = ".*".join(re.escape(part) for part in expected.strip().split("..."))
        printed = "\n".join(line.rstrip() for line in done.stdout.strip().splitlines())
        assert re.fullmatch(pattern, printed, re.DOTALL), f"$ {command}\n{done.stdout}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, title, block in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            Path(title).write_text(block, encoding="utf-8", newline="\n")
        elif language == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif language == "console":
            run_console(block)


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("C*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(
        r"(?<!\w)\[[^\]]*\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*\]\([^`\n]*`", "", text)
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
