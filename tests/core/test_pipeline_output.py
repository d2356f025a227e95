"""From bytes to lines, and from lines to metrics."""

import pytest

from simkit.core.pipelines.output import MAX_LINE_CHARS, Lines, Mask, TrainerMetrics


def split(chunks, secrets=()):
    mask = Mask()
    mask.add(secrets)
    lines = Lines(mask)
    fed = [line for chunk in chunks for line in lines.feed(chunk, last=False)]
    return fed + lines.feed(b"", last=True)


def test_lines_do_not_depend_on_where_the_chunks_end():
    data = "né\r\n10%\r20%\n\nkey s3cret\nend".encode()
    for cut in range(len(data)):
        lines = split([data[:cut], data[cut:]], ["s3cret"])
        assert lines == ["né", "10%", "20%", "", "key ***", "end"]


def test_an_endless_line_is_cut_without_showing_half_a_secret():
    data = b"x" * (MAX_LINE_CHARS - 4) + b"s3cret-token" + b"y" * 100_000
    first, second = split([data, data, b"\nnext"], ["s3cret-token"])
    assert first.endswith("xx [cut]")
    assert len(first) <= MAX_LINE_CHARS
    assert second == "next"


def test_url_credentials_and_secrets_of_several_lines_are_masked():
    data = b"from https://me:p@ss@example.test/a@b\nAAAA\nBBBB\n"
    assert split([data], ["AAAA\nBBBB\n", ""]) == [
        "from https://***@example.test/a@b",
        "***",
        "***",
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "{'loss': 1.5, 'grad_norm': 0.4, 'learning_rate': 1e-04, 'step': 3}",
            ("step", {"step": 3, "loss": 1.5, "grad_norm": 0.4, "lr": 0.0001}),
        ),
        ('40% {"loss": 2, "tokens_per_s": 9}', ("step", {"step": 1, "loss": 2, "tokens_per_s": 9})),
        ("{'loss': '0.25', 'epoch': '1'}", ("step", {"step": 1, "loss": 0.25})),
        ("{'eval_loss': 0.5, 'step': 7}", ("eval", {"step": 7, "metrics": {"eval_loss": 0.5}})),
        ("{'loss': nan}", None),
        ("{'loss': 1e999}", None),
        ("{'loss': 1.5abc}", None),
        ("the loss: 3", None),
    ],
)
def test_trainer_lines(line, expected):
    assert TrainerMetrics().parse(line) == expected


def test_steps_count_on_and_an_eval_at_the_same_step_is_kept():
    metrics = TrainerMetrics()
    lines = ["{'loss': 1, 'step': 5}", "{'eval_loss': 1}", "{'loss': 1}"]
    assert [metrics.parse(line)[1]["step"] for line in lines] == [5, 5, 6]
    metrics.rewind()
    again = [metrics.parse(line) for line in [*lines, "{'loss': 0.5}"]]
    assert again == [None, None, None, ("step", {"step": 7, "loss": 0.5})]
