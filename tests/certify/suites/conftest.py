import pytest

from tests.certify.suites.rig import Rig


@pytest.fixture
def rig(tmp_path):
    made = []

    def make(service, **options):
        made.append(Rig(service, tmp_path, **options))
        return made[-1]

    yield make
    for each in made:
        each.ledger.close()
