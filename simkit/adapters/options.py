"""An adapter's own options, checked against a type."""

from typing import TypeVar

import msgspec

from simkit.adapters.base import Adapter, AdapterError

T = TypeVar("T", bound=msgspec.Struct)


def read_options(adapter: Adapter, shape: type[T]) -> T:
    given, known = dict(adapter.settings.options), shape.__struct_fields__
    if others := sorted(given.keys() - set(known)):
        raise AdapterError(
            f"the {adapter.name} adapter has no option {others[0]!r}. It has: {', '.join(known)}"
        )
    try:
        return msgspec.convert(given, shape)
    except msgspec.ValidationError as error:
        raise AdapterError(f"an option of the {adapter.name} adapter is wrong: {error}") from None
