"""The manual covers the public names, and its links lead somewhere."""

import re
from dataclasses import fields, is_dataclass
from functools import cached_property
from inspect import getmembers

import pytest
from catcaller import engine
from catcaller.training.fit.recipe import Recipe
from helpers import ROOT

API = (ROOT / "docs" / "api.md").read_text("utf-8")


def first_cells(text):
    """The names in the first column of the tables."""
    return set(re.findall(r"`\[?(\w+)", " ".join(re.findall(r"^\|([^|]*)", text, re.M))))


@pytest.mark.parametrize("name", engine.__all__)
def test_the_api_page_has_every_public_name_and_field(name):
    assert re.search(rf"`{name}[`(]|\b{name}\(", API)
    if is_dataclass(kind := getattr(engine, name)):
        properties = getmembers(kind, lambda member: isinstance(member, property | cached_property))
        names = {field.name for field in fields(kind)} | dict(properties).keys()
        section = API.partition(f"### `{name}`\n")[2].partition("\n#")[0]
        assert first_cells(section) == {name for name in names if not name.startswith("_")}


def test_the_training_page_has_every_setting_of_a_recipe():
    page = (ROOT / "docs" / "training.md").read_text("utf-8")
    section = page.partition("### Recipes\n")[2].partition("\n## ")[0]
    assert first_cells(section) == {field.name for field in fields(Recipe)}


def test_links_lead_to_pages_and_headings():
    broken = []
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            text = target.read_text("utf-8") if target.is_file() else ""
            headings = re.findall(r"^#+ (.*)", text.lower(), re.M)
            anchors = {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
            if not target.exists() or anchor not in {"", *anchors}:
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
