from simkit.kernel.history import Event
from simkit.search.story import MAX_EVENTS, tell


def texts(*said):
    lines, omitted = tell([Event(float(at), "a", "note", text) for at, text in enumerate(said)])
    return [line.text for line in lines], omitted


def test_a_timer_does_not_push_the_cause_out_of_a_story():
    ticks = [text for n in range(50) for text in (f"renews until {n} s", f"retries pod-{n:x}0f")]
    assert texts("drops the record", *ticks, "audits") == (
        [
            "drops the record",
            "renews until 0 s",
            "retries pod-00f",
            "renews until 49 s (after 48 more like it)",
            "retries pod-310f (after 48 more like it)",
            "audits",
        ],
        0,
    )


def test_a_story_that_fits_is_told_whole():
    creates = [f"creates ep-{n}" for n in range(MAX_EVENTS)]
    assert texts(*creates) == (creates, 0)


def test_a_few_alike_may_be_the_bug_and_stay():
    creates = [f"creates ep-{n}" for n in range(3)]
    told, _ = texts(*creates, *(f"renews until {n} s" for n in range(20)))
    assert told[:3] == creates
