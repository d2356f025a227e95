import re

import jinja2
import pytest

from simkit.report.page import render_page


@pytest.fixture
def template(tmp_path):
    path = tmp_path / "page.html"
    path.write_text('{% extends "base.html" %}{% block content %}{{ text }}{% endblock %}')
    return path


def test_text_stays_text(template):
    page = render_page(template, title="<b>", text="<script>\x1b\ud800\nnext")
    assert "<b>" not in page and "<script>" not in page and "\x1b" not in page
    assert b"&lt;script&gt;" in page.encode() and "\nnext" in page


def test_the_page_loads_nothing(template):
    page = render_page(template, title="A", text="b")
    assert "prefers-color-scheme: dark" in page
    assert re.findall(r"https?:|url\(|@import|src=", page) == []


def test_a_missing_value_is_an_error(template):
    with pytest.raises(jinja2.UndefinedError):
        render_page(template, title="A")
