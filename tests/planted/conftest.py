"""Plants a bug in the real code."""

import pytest


@pytest.fixture
def wrap(monkeypatch):
    """Replaces `owner.name` with the decorated function, which is given the original first."""

    def replacing(owner, name):
        def install(wrong):
            real = getattr(owner, name)
            monkeypatch.setattr(owner, name, lambda *args, **kwargs: wrong(real, *args, **kwargs))

        return install

    return replacing
