"""The manual against the product: its links, its examples and the names that it must cover."""

import ast
import inspect
import re
from functools import reduce
from pathlib import Path

import warpfit

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = {page: page.read_text(encoding="utf-8") for page in (README, *sorted((ROOT / "docs").glob("*.md")))}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def examples_of(page):
    return [code for language, code in FENCED.findall(PAGES[page]) if language == "python"]


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", FENCED.sub("", PAGES[page]), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_in(text):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", FENCED.sub("", text)) if "://" not in link]


def public_names(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield from public_names(value) if inspect.ismodule(value) else [name]


def test_links_lead_somewhere():
    changelog = ROOT / "CHANGELOG.md"
    broken = []
    for page, text in (PAGES | {changelog: changelog.read_text(encoding="utf-8")}).items():
        for link in links_in(text):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_files_that_the_manual_names_exist():
    path = re.compile(r"(?<![\w/.-])(?:bench|cli|cmake|examples|kernels|modules|scripts|src|tests|tools)/[\w/.]*\w")
    assert not [name for text in PAGES.values() for name in path.findall(text) if not (ROOT / name).exists()]


def test_every_public_name_is_in_the_manual():
    code = " ".join(part for text in PAGES.values() for part in re.findall(r"`[^`\n]+`|^    .+", text, re.M))
    missing = set(public_names(warpfit)) - set(re.findall(r"\w+", code))
    assert not missing


def test_examples_call_what_exists_with_arguments_that_it_takes():
    nodes = [node for page in PAGES for code in examples_of(page) for node in ast.walk(ast.parse(code))]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    ours = [(call, name) for call in calls if re.fullmatch(r"warpfit(\.\w+)+", name := ast.unparse(call.func))]
    assert ours
    for call, name in ours:
        function = reduce(getattr, name.split(".")[1:], warpfit)
        inspect.signature(function).bind(*call.args, **{keyword.arg: None for keyword in call.keywords if keyword.arg})


def test_the_first_example_runs(capsys):
    warpfit.reset_report()
    exec(examples_of(README)[0], {})
    assert {"linear", "attention"} <= {entry.op for entry in warpfit.report().entries}
    assert str(warpfit.report()) in capsys.readouterr().out
