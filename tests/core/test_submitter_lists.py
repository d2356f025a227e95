"""Candidate lists as people type and save them, and the keys of their models."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simkit.core import SubmitCandidate
from simkit.core.submitter import candidate_files
from simkit.core.submitter.candidate_files import CandidateFileError, load_candidates
from simkit.core.submitter.keys import model_key

SAMPLES = Path(__file__).parents[1] / "samples" / "submitter"
HOST = "https://models.example"
CLEAN = [
    SubmitCandidate(
        f"{HOST}/acme/tiny", "Tiny", "A", "verified_reuse", gpus=("MetaX_c-500", "Vastai_va16")
    ),
    SubmitCandidate(
        f"{HOST}/acme/cafe-7b", "Café 7B", gpus=("hygon_k100-ai",), framework="llamacpp"
    ),
    SubmitCandidate(f"{HOST}/zeta/huge", "Huge", skip_reason="too large", gpus=("Ascend_910-b4",)),
]
CLEAN_TEXT = [
    SubmitCandidate(f"{HOST}/acme/tiny", section="A", gpus=("MetaX_c-500", "Vastai_va16")),
    SubmitCandidate(f"{HOST}/acme/cafe-7b", gpus=("hygon_k100-ai",)),
    SubmitCandidate("zeta/small"),
]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def sample(suffix):
    return (SAMPLES / f"candidates.{suffix}").read_text(encoding="utf-8")


@pytest.fixture
def load(tmp_path):
    def load(text, suffix, encoding="utf-8"):
        path = tmp_path / f"list.{suffix}"
        path.write_bytes(text.encode(encoding))
        return load_candidates(path)

    return load


SAVED_AS = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no last line end": str.rstrip,
    "title": lambda text: "# Models, December\n\n" + text,
    "fenced": lambda text: f"```text\n{text}```\n",
    "coloured": lambda text: text.replace(f"{HOST}/acme/tiny", f"\x1b[32m{HOST}/acme/tiny\x1b[0m"),
}


@pytest.mark.parametrize("suffix", ["md", "csv", "json", "txt"])
@pytest.mark.parametrize("way", SAVED_AS)
def test_a_saved_form_reads_as_the_clean_one(load, suffix, way):
    expected = CLEAN_TEXT if suffix == "txt" else CLEAN
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        assert load(SAVED_AS[way](sample(suffix)), suffix, encoding) == expected


@pytest.mark.parametrize("suffix", ["md", "csv", "json"])
def test_the_content_decides_the_format(load, suffix):
    assert load(sample(suffix), "txt") == CLEAN


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("title", [[], ["Models", "December"], ["sep=;"], ["Queue", "", "N/A"]])
def test_any_separator_title_and_letter_case(load, separator, title):
    header, *rows = csv.reader(io.StringIO(sample("csv")))
    header = [name.replace("_", " ").upper() for name in header]
    rows[0][2:4] = ["a", "Verified Reuse"]
    rows[1][5:] = ["LlamaCpp", "N/A"]
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([title, header, [""] * 7, *rows, header])
    assert load(out.getvalue(), "csv") == CLEAN


def test_an_accent_saved_apart_from_its_letter_is_the_same_text(load):
    assert load(sample("csv").replace("\xe9", "e\u0301"), "csv") == CLEAN


def test_markdown_sections_markup_and_other_tables(load):
    text = """
## Section A: first
| # | **Model** | GPU | Notes |
|--:|:--|--|--|
| 1 | [One](https://models.example/a/one) | `MetaX\\_c-500` | x \\| y |
| 2 | ~~a/two~~ | | |
<!-- | 3 | a/hidden | | | -->

| Word | Meaning |
|---|---|
| I/O | input and output |

## Later
Model | GPU
--- | ---
<https://models.example/a/four> | c-500<br>va16

```
| Model |
|---|
| a/example |
```
- a/stray
"""
    assert load(text, "md") == [
        SubmitCandidate(f"{HOST}/a/one", section="A", gpus=("MetaX_c-500",)),
        SubmitCandidate("a/two", section="A", skip_reason="struck out"),
        SubmitCandidate(f"{HOST}/a/four", gpus=("c-500", "va16")),
        SubmitCandidate("", problem="it is outside the table"),
    ]


def test_plain_text_with_a_title_bullets_and_several_to_a_line(load):
    found = load("Models, December\n- a/one\n2. a/two;c-500\na/three, a/four\n", "txt")
    assert [(c.address, c.gpus) for c in found] == [
        ("a/one", ()),
        ("a/two", ("c-500",)),
        ("a/three", ()),
        ("a/four", ()),
    ]


@pytest.mark.parametrize(
    "text",
    ['["a/b"]', '{"candidates": [{"url": "a/b"}]}', '{"Model": "a/b"}\n', '// mine\n["a/b"]'],
)
def test_json_shapes(load, text):
    assert load(text, "json") == [SubmitCandidate("a/b")]


@pytest.mark.parametrize(
    ("suffix", "bad", "place", "problem"),
    [
        ("txt", "a/b do not send", "line 2", "start a remark with #"),
        ("txt", "~~a/b~~", "line 2", "must be an address"),
        ("csv", "just words,c-500", "line 3", "must be org/name"),
        ("csv", ",c-500", "line 3", "no address"),
        ("csv", "a/b,c-500,va16", "line 3", "more cells than the header's 2"),
        ("csv", "a/" + "b" * 2000, "line 3", "longer than 2,000"),
        ("json", {"url": "a/b", "targetGpu": ["c-500"]}, "entry 2", "gpu must be text, not list"),
        ("json", {"url": "a/b", "skip_reson": "big"}, "entry 2", "did you mean 'skip_reason'"),
        ("json", {"url": "a/b", "name": "\ud800"}, "entry 2", "not valid Unicode"),
        ("json", 7.5, "entry 2", "not float"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_one_bad_entry_spoils_no_other(load, suffix, bad, place, problem):
    entries = ["a/first", bad, "a/last"]
    lines = ["model,gpu"] * (suffix == "csv") + entries
    first, odd, last = load(json.dumps(entries) if suffix == "json" else "\n".join(lines), suffix)
    assert (first, last) == (SubmitCandidate("a/first"), SubmitCandidate("a/last"))
    assert problem in odd.problem
    assert odd.place.endswith(f"list.{suffix}, {place}")


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("csv", "a/b,A,c-500", "line 1: this row needs a header"),
        ("csv", "a/b,c-500\nmodel,gpu\nc/d,c-500", "line 1: this row needs a header"),
        ("csv", "url,model_address\na/b,c/d", "line 1: 'url' and 'model_address' both give"),
        ("csv", "model,skip_reson\na/b,big", "line 1: 'skip_reson' is not a known field"),
        ("csv", 'model,notes\na/b,"open\nc/d,x', "line 2: a quotation mark is opened"),
        ("txt", "a/b\nmodel,skip\nc/d,1", "line 2: this header is below the first row"),
        ("txt", "- a/b c-500\nmodel,gpu\nc/d,c-500", "line 2: this header is below the first row"),
        ("txt", "model section gpu\na/b A c-500", "line 1: spaces cannot separate"),
        ("md", "| what | gpu |\n|-|-|\n| a/b | c-500 |", "line 3: this row needs a header"),
        ("json", '["a/b",\n]', "line 2, column 1: not valid JSON"),
        ("json", '{"todo": ["a/b"], "done": ["c/d"]}', "one list of candidates, and has 2"),
        ("json", '[{"url": "a/b", "url": "c/d"}]', "two different values"),
        ("json", "[" * 5000, "nested too deeply"),
        ("txt", "a/b\0", "is not text"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_an_ambiguous_file_is_refused_with_its_cause(load, suffix, text, message):
    with pytest.raises(CandidateFileError, match=f"list.{suffix}.*{message}"):
        load(text, suffix)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("通义千问", "gbk"),
        ("Qwen模型", "gbk"),
        ("是", "gbk"),
        ("模型", "big5"),
        ("モデル", "shift_jis"),
        ("모델", "euc_kr"),
        ("Модель", "cp1251"),
    ],
)
def test_another_encoding_is_not_taken_for_windows_1252(load, name, encoding):
    with pytest.raises(CandidateFileError, match=r"list.csv, line 2: .*save it as UTF-8"):
        load(f"model,name\na/b,{name}\n", "csv", encoding)


@pytest.mark.parametrize("name", ["Größe", "ação", "à", "«É»", "“é”…", "±5 °C €", "NÃO", "hyvää"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_western_text_reads(load, name, encoding):
    assert load(f"model,name\na/b,{name}\n", "csv", encoding) == [SubmitCandidate("a/b", name)]


def test_a_file_over_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(candidate_files, "MAX_BYTES", 10)
    with pytest.raises(CandidateFileError, match="limit of 10 bytes"):
        load("acme/a-long-name", "txt")


PIECES = ["model", "gpu", "a/b", "|", ",", ";", "\n", "\n", "---", '"', " ", "#", "[", "{", "```"]


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=14), st.sampled_from([".md", ".csv", ".txt"]))
def test_any_text_gives_entries_or_a_message_with_a_place(pieces, suffix):
    try:
        entries = list(candidate_files._entries("".join(pieces), suffix))
    except ValueError as error:
        assert str(error).startswith(("line ", "top level"))
    else:
        assert all(place.startswith(("line ", "entry ")) for place, _ in entries)


@pytest.mark.parametrize(
    "address",
    [
        "Acme/Tiny",
        " https://models.example/acme/tiny/ ",
        "HTTP://mirror.example:8080/models/ACME/tiny/summary",
        "https://user:secret@models.example/acme/tiny.git?key=secret#top",
        "https://models.example/acme/tiny/resolve/main/tiny.gguf",
        "models.example/acme/tiny",
        "git@models.example:acme/tiny.git",
        "acme%2Ftiny",
    ],
)
def test_every_spelling_of_a_model_has_one_key(address):
    assert model_key(address) == "acme/tiny"


@pytest.mark.parametrize(
    ("address", "key"),
    [
        ("https://gitlab.example/lab/llm/a", "lab/llm/a"),
        ("gitlab.example/lab/llm/B/-/tree/main", "lab/llm/b"),
        ("git@gitlab.example:lab/llm/deep/c.git", "lab/llm/deep/c"),
        ("https://gitlab.example/my.lab/llm/a.git/info/refs", "my_lab/llm/a"),
        ("acme/tiny/tiny.Q4.gguf", "acme/tiny"),
    ],
)
def test_projects_in_a_subgroup_have_keys_of_their_own(address, key):
    assert model_key(address) == key == model_key(key)


def test_different_models_keep_different_keys():
    addresses = ["acme/tiny", "acme/tiny-2", "zeta/tiny", f"{HOST}/models/tiny", "a.b/tiny"]
    assert len(set(map(model_key, addresses))) == len(addresses)


@seeded
@given(
    st.lists(
        st.sampled_from(["/", "%2", "5", "F", ".git", "models", "x://", " "])
        | st.text("aZ.?#@:\u0130\u2100\uff0f")
    )
)
def test_a_key_is_its_own_key(pieces):
    key = model_key("".join(pieces))
    assert model_key(key) == key


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("csv", "model,gpu,notes\na/one,c-500,new\n\nModel,GPU,Skip\na/two,c-500,too large\n"),
        ("csv", "model,gpu,skip\ngpu,model\nc-500,a/one\nmodel,gpu,skip\na/two,c-500,too large"),
        ("csv", "model;gpu\na/one;c-500\nskip;gpu;model\ntoo large;c-500;a/two\n"),
        ("md", "|model|gpu|x|\n|-|-|-|\n|a/one|c-500||\n\nmodel|gpu|skip\na/two|c-500|too large"),
    ],
)
def test_a_second_header_names_the_columns_below_it(load, suffix, text):
    assert load(text, suffix) == [
        SubmitCandidate("a/one", gpus=("c-500",)),
        SubmitCandidate("a/two", gpus=("c-500",), skip_reason="too large"),
    ]


@pytest.mark.parametrize(
    "path", ["api/v1/models/Acme/Tiny/repo?FilePath=q4.gguf", "api/models/acme/tiny"]
)
def test_a_hubs_api_route_is_not_taken_for_the_model(path):
    assert model_key(f"{HOST}/{path}") == "acme/tiny"
