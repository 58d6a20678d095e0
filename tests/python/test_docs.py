"""The manual's examples run, and its links lead somewhere.

A page's Python blocks run in order in one process. A C block runs if it has a main(). All of them
share one empty folder, and run in the page's order, the Python ones where the first of them stands.
A word after the fence's language changes that:

    python fragment   It is not run.
    python gpu        It runs only if there is a GPU and the CUDA back end.
    python download   It gets the tiny model of programs/stand_in.py for the one that it downloads.
    c libNAME.so      It is built as that shared library.
    text output       The page's examples must print these lines.
"""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest
import torch
from fatwood._cuda import CUDA_LIBRARY
from fatwood._library import HEADERS, LIBRARY
from helpers import python
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STAND_IN = Path(__file__).parent / "programs" / "stand_in.py"
HAS_GPU = CUDA_LIBRARY.exists() and torch.cuda.is_available()


class Block(NamedTuple):
    language: str
    mark: str
    line: int  # Of its fence, counted from 1.
    text: str

    @property
    def runs(self):
        if self.language == "c":
            return self.mark.endswith(".so") or ("int main(" in self.text and not self.mark)
        lacks_gpu = self.mark == "gpu" and not HAS_GPU
        return self.language == "python" and self.mark != "fragment" and not lacks_gpu


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks_of(page):
    return [
        Block(*token.info.partition(" ")[::2], token.map[0] + 1, token.content)
        for token in parse(page)
        if token.type == "fence"
    ]


def run_c(page, block, folder):
    source = f'#line {block.line + 1} "{page}"\n{block.text}'
    if block.mark:
        output = ["-shared", "-fPIC", "-o", block.mark]
    else:
        output = [f"-L{LIBRARY.parent}", f"-Wl,-rpath,{LIBRARY.parent}", "-lfatwood"]
    command = ["cc", "-std=c11", "-Wall", "-Werror", f"-I{HEADERS}", "-xc", "-", *output]
    subprocess.run(command, input=source, text=True, cwd=folder, check=True)
    return "" if block.mark else subprocess.check_output(folder / "a.out", text=True, cwd=folder)


def run_python(blocks, folder):
    # Each block keeps its place, so that a traceback gives the page's line.
    lines = [""]
    if any(block.mark == "download" for block in blocks):
        lines[0] = f"import runpy; runpy.run_path({str(STAND_IN)!r})"
    for block in blocks:
        lines += [""] * (block.line - len(lines)) + block.text.splitlines()
    (folder / "page.py").write_text("\n".join(lines), encoding="utf-8")
    return python("page.py", cwd=folder, env={"HF_HUB_OFFLINE": 1}).stdout


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block.runs for block in blocks_of(page))],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path):
    blocks = blocks_of(page)
    in_python = [block for block in blocks if block.runs and block.language == "python"]
    printed = "\n"
    for block in blocks:
        if block.runs and block.language == "c":
            printed += run_c(page, block, tmp_path)
        elif block in in_python[:1]:
            printed += run_python(in_python, tmp_path)
        elif block.mark == "output":
            assert f"\n{block.text}" in printed


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = parse(page)
    titles = (
        tokens[at + 1].content for at, each in enumerate(tokens) if each.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def links_of(page):
    inline = (child for token in parse(page) for child in token.children or ())
    return filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline))


def resolves(page, link):
    address = urlsplit(link)
    target = page.parent / unquote(address.path) if address.path else page
    return address.scheme or (
        target.exists() and (not address.fragment or address.fragment in anchors_of(target))
    )


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_the_links_resolve(page):
    assert [link for link in links_of(page) if not resolves(page, link)] == []
