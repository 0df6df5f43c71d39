"""The documentation matches the code."""

import re
from pathlib import Path

import pytest

from autopilot.settings_reference import render_settings_reference
from schemas.config.settings import Settings
from schemas.config.yaml_loader import parse_yaml
from schemas.reason_codes import DESCRIPTIONS, ReasonCode, render_reason_code_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_settings_reference_is_current():
    page = (ROOT / "docs/settings.md").read_text()
    assert page == render_settings_reference(), "run `autopilot settings > docs/settings.md`"


def test_reason_code_reference_is_current():
    page = (ROOT / "docs/reason-codes.md").read_text()
    assert page == render_reason_code_reference(), "run `autopilot codes > docs/reason-codes.md`"


def test_every_reason_code_is_described_once():
    assert sorted(code for group in DESCRIPTIONS.values() for code in group) == sorted(ReasonCode)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_policy_examples_are_valid_settings():
    text = "".join(page.read_text() for page in PAGES)
    blocks = re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)
    examples = [block for block in blocks if re.search("^(jobs|defaults):", block, re.MULTILINE)]
    assert examples
    for example in examples:
        Settings.model_validate(parse_yaml(example, "the example"))
