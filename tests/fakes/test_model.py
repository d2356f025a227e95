from pathlib import Path

import pytest

import simkit
from simkit.fakes.model import load_model
from simkit.files.shipped import MODELS

SAMPLE = Path(__file__).parent.parent / "samples" / "model-v1.toml"


@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.toml")))
def test_shipped_models_load_by_name_and_by_path(name):
    assert load_model(name) == load_model(MODELS / f"{name}.toml")


def test_a_file_changes_only_what_it_gives():
    model, default = load_model(SAMPLE), load_model()
    assert [(gpu.name, gpu.usd_per_hour) for gpu in model.endpoints.gpus] == [("MI300X", 1.99)]
    assert (model.bounds.outage_s, model.endpoints.boot_s) == (300, 45)
    assert (model.bounds.pause_s, model.latency) == (default.bounds.pause_s, default.latency)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_file_as_editors_save_it_reads_the_same(tmp_path, encoding, line_end):
    text = SAMPLE.read_text("utf-8").replace("boot_s", "Boot-S").replace("[bounds]", "[Bounds]")
    (tmp_path / "m.toml").write_bytes(text.replace("\n", line_end).encode(encoding))
    assert load_model(tmp_path / "m.toml") == load_model(SAMPLE)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[endpoints\n", "line 1"),
        ("[endpoints]\nbot_s = 1", "unknown key endpoints.bot_s. Did you mean 'boot_s'?"),
        ("[endpoints]\nboot_s = 'slow'", "endpoints.boot_s: 'slow' is not a length of time"),
        ("[endpoints]\nboot_s = -1", "endpoints.boot_s: Expected a number >= 0"),
        ("[endpoints]\nboot_s = nan", "endpoints.boot_s"),
        ("[endpoints]\nboot_s = 1\nBOOT_S = 2", "given twice"),
        ("[endpoints]\ngpus = []", "endpoints.gpus"),
        ("[endpoints]\nimmutable_fields = ['colour']", "'colour'"),
        ("[[endpoints.gpus]]\nname = 'A'", "usd_per_hour"),
        ("[[endpoints.gpus]]\nnme = 'A'", "endpoints.gpus[0].nme"),
        ("[latency]\ntypical_s = 9", "between fastest_s and slowest_s"),
        ("endpoints = 3", "Expected a table"),
        ("format = 2", "format 2"),
        ("Format = 2\n[a_later_section]", "format 2"),
        ("format = '1'", "format: Expected a whole number, got text"),
        ("", "sets nothing"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * (2**20 + 1), "larger than"),
        ("\0\0\0", "not text"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_its_name_the_place_and_the_cause(tmp_path, text, words):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(simkit.InputError) as caught:
        load_model(tmp_path / "bad.toml")
    assert "bad.toml" in str(caught.value) and words in str(caught.value)


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(simkit.InputError, match="Did you mean 'runpod'"):
        load_model("runpd")
