from pathlib import Path

import pytest

from simkit.core import SubmitterSettings


def test_an_empty_environment_gives_the_defaults_and_a_closed_gate():
    settings = SubmitterSettings.from_env({"LIVE_MAX_SUBMITS_PER_CYCLE": " "})
    assert settings == SubmitterSettings()
    assert (settings.enabled, settings.cycle_cap) == (False, 3)


def test_every_variable_is_read(monkeypatch):
    environ = {
        "LIVE_SUBMIT_ENABLED": "Yes",
        "XC_TOKEN": "hush\n",
        "STRATEGY_ID": "s-1",
        "LIVE_STOP_FILE": "stop",
        "LIVE_QUEUE_THRESHOLD": "9",
        "LIVE_MAX_SUBMITS_PER_CYCLE": "2",
        "LIVE_STATE_FILE": "s.json",
        "PENDING_SUBMIT_MD": "a.md",
        "PENDING_SUBMIT_TXT": "b.txt",
        "LIVE_BANNED_WORDS": "gptq, c++",
        "LIVE_DEFAULT_GPUS": "c-500;va16",
    }
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    settings = SubmitterSettings.from_env(listings=2)
    assert settings == SubmitterSettings(
        enabled=True,
        token="hush",
        strategy_id="s-1",
        stop_file=Path("stop"),
        threshold=9,
        cycle_cap=2,
        state_file=Path("s.json"),
        candidate_files=(Path("a.md"), Path("b.txt")),
        banned={"gptq": "gptq", "c++": r"c\+\+"},
        default_gpus=("c-500", "va16"),
        listings=2,
    )
    assert "hush" not in repr(settings)


@pytest.mark.parametrize("text", ["three", "-1", "2.5"])
def test_a_cap_that_is_no_count_is_left_for_the_cycle_to_hold_on(text):
    assert SubmitterSettings.from_env({"LIVE_MAX_SUBMITS_PER_CYCLE": text}).cycle_cap is None


@pytest.mark.parametrize("variable", ["LIVE_QUEUE_THRESHOLD", "LIVE_SUBMIT_ENABLED"])
def test_a_bad_variable_is_named(variable):
    with pytest.raises(ValueError, match=f"{variable} is 'many'; it must be"):
        SubmitterSettings.from_env({variable: "many"})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"threshold": -1}, "threshold must be a whole number from 0"),
        ({"listings": 0}, "listings must be a whole number from 1"),
        ({"late_apply_s": float("nan")}, "late_apply_s must be a number of seconds"),
        ({"enabled": "false"}, "enabled must be True or False"),
        ({"banned": {"odd": "("}}, "banned rule 'odd' is not a valid pattern"),
        ({"gpu_aliases": {"big": "abacus"}}, "'big' leads to 'abacus'"),
    ],
)
def test_a_bad_field_is_named(fields, message):
    with pytest.raises(ValueError, match=message):
        SubmitterSettings(**fields)
