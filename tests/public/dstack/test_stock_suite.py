"""dstack's server under `launch-teardown`. reports/dstack.md has the finding."""

from tests.public.launchers import search


def test_a_lost_reply_to_a_create_orphans_an_h100():
    finding = search("dstack_subject.py:Dstack", "unanswered_create")
    assert finding.id.startswith("no-billing-leak:lost-reply@machines.create")
    assert finding.usd_per_hour == 3.39 and "Spare: machine m-3" in finding.message
