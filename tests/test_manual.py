"""The manual's examples run, its links work, and it names only options and names that exist."""

import contextlib
import io
import re
import shlex
import subprocess

import click
import pytest

import fusedet
from fusedet.cli.main import main
from tests.support import data
from tests.support.backends import model_folder
from tests.support.images import blank, encode, noise
from tests.support.manual import blocks
from tests.support.server import Server

PAGES = [data.ROOT / "README.md", *sorted((data.ROOT / "docs").glob("*.md"))]
ADDRESS = "127.0.0.1:8000"


def commands(program):
    lines = (
        line.removeprefix("$ ")
        for page in PAGES
        for text in blocks(page, "sh", "console")
        for line in text.replace("\\\n", "").splitlines()
    )
    parts = (part for line in lines for part in line.split(" && "))
    return [part for part in parts if part.startswith(f"{program} ")]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A folder with the files that the examples name, and a server."""
    folder = tmp_path_factory.mktemp("manual")
    model_folder(folder / "yolo11n", data.weights())
    for name, content in (("bus.jpg", data.bus()), ("a.jpg", blank()), ("b.png", encode(noise()))):
        (folder / name).write_bytes(content)
    (folder / "photo.jpg").symlink_to("bus.jpg")
    with Server("--model", folder / "yolo11n", "--backend", "cpu") as server:
        yield folder, f"127.0.0.1:{server.port}"


@pytest.mark.parametrize(
    ("page", "printed"), [("python.md", r"(?s)^bus 0\.93.*\n3 people\n$"), ("triton.md", r"b'bus'")]
)
def test_the_python_examples(served, page, printed, monkeypatch):
    monkeypatch.chdir(served[0])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = "\n".join(blocks(data.ROOT / "docs" / page, "python"))
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(script.replace(ADDRESS, served[1]), {})
    assert re.search(printed, output.getvalue())


def test_no_other_page_has_python_examples():
    tested = {"python.md", "triton.md", "streams.md", "tasks.md"}  # the last two in their folders
    assert {page.name for page in PAGES if blocks(page, "python")} == tested


def test_the_curl_examples(served):
    whole = [each for each in commands("curl") if "/v1/detect" in each and "BASE64" not in each]
    assert len(whole) >= 3
    for line in whole:
        words = shlex.split(line.replace(ADDRESS, served[1]), comments=True)
        reply = subprocess.check_output([*words, "-sSf", "--noproxy", "*"], cwd=served[0])
        assert b'"results"' in reply, line


@pytest.mark.parametrize("line", commands("fusedet"))
def test_a_command_has_the_options_that_the_manual_gives_it(line):
    command, words = main, shlex.split(line, comments=True)[1:]
    while isinstance(command, click.Group) and words and words[0] in command.commands:
        command = command.commands[words.pop(0)]
    known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    assert command is not main and {word for word in words if word.startswith("-")} <= known


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    readme, *others = PAGES
    assert {each.resolve() for each in others} <= {target for target, _ in links(readme)}


def test_the_readme_repeats_the_figures_of_the_performance_page():
    def figures(text):
        return set(re.findall(r"\d[\d,.]+\d", text))

    headline = figures(prose(PAGES[0]).split("## Speed and accuracy")[1].split("\n## ")[0])
    assert headline and headline <= figures(prose(data.ROOT / "docs/performance.md"))


def test_the_pages_for_users_name_no_internal_module():
    text = "".join(page.read_text() for page in PAGES if page.name != "development.md")
    assert set(re.findall(r"\bfusedet\.(\w+)", text)) <= set(fusedet.__all__)
    assert "service/" not in text
