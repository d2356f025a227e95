"""The submitter's fixtures."""

from dataclasses import replace

import pytest

from simkit.core import Submitter, SubmitterSettings
from tests.submitter_rig import QUICK, TOKEN, Platform


@pytest.fixture
def platform():
    return Platform()


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state" / "submitted.json"


@pytest.fixture
def make(platform, state):
    def make(*, gate=None, store=None, retry=QUICK, **changes):
        settings = SubmitterSettings(
            enabled=True, token=TOKEN, strategy_id="s-1", state_file=state, default_gpus=("c-500",)
        )
        return Submitter(platform, replace(settings, **changes), store, gate=gate, retry=retry)

    return make
