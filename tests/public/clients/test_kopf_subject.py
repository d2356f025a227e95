"""An operator on kopf under `launch-teardown`."""

import pytest

from tests.public.launchers import search


@pytest.mark.parametrize(("play", "runs"), [("up", 4), ("bad_boot", 2), ("interrupted", 2)])
def test_the_operator_passes(play, runs):
    assert search("kopf_subject.py:Operator", play, runs) is None
