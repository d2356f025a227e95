"""No block enters the manual unless a test runs it, or blocks.toml says why none does."""

import json
import tomllib

import pytest

from tests.manual.reader import MANUAL, fenced
from tests.manual.test_commands import TYPED_PAGES
from tests.test_docs import ROOT

LISTED = tomllib.loads((ROOT / "tests/manual/blocks.toml").read_text())
PARSERS = {"toml": tomllib.loads, "json": json.loads}


def unaccounted(page, phrases):
    """The blocks that no phrase names, and the phrases that do not name exactly one block."""
    left_out = {*PARSERS, "sh"} if page in TYPED_PAGES else {*PARSERS}
    texts = [text for language, text in fenced(page) if language not in left_out]
    return [
        *(text for text in texts if not any(phrase in text for phrase in phrases)),
        *(phrase for phrase in phrases if sum(phrase in text for text in texts) != 1),
    ]


@pytest.mark.parametrize("page", sorted({*MANUAL, *LISTED["run"], *LISTED["excused"]}))
def test_each_block_is_run_or_excused(page):
    excuses = LISTED["excused"].get(page, {})
    assert all(reason.strip() for reason in excuses.values())
    phrases = [*LISTED["run"].get(page, {}), *excuses]
    assert unaccounted(page, phrases) == [], "see tests/manual/blocks.toml"


def test_a_new_block_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```sh\nold\n```\n- An item\n  ~~~bash\n  new\n  ~~~\n```python\nold()\n```\n")
    assert unaccounted(page, ["old", "gone"]) == ["  new\n", "old", "gone"]


def test_the_tests_that_are_named_exist():
    for test in {test for page in LISTED["run"].values() for test in page.values()}:
        file, name = test.split("::")
        assert f"def {name}(" in (ROOT / "tests" / file).read_text(), test


def test_each_block_of_data_parses():
    for page in MANUAL:
        for language, text in fenced(page):
            assert language not in PARSERS or PARSERS[language](text), page
