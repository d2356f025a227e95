"""An adapter's own options, checked against a type."""

from typing import Annotated, TypeVar

import msgspec

from simkit.adapters.base import AdapterError, AdapterSettings

T = TypeVar("T", bound=msgspec.Struct)
Delay = Annotated[float, msgspec.Meta(ge=0, le=86_400)]


class Bounds(msgspec.Struct, frozen=True):
    """Cautious guesses, for a vendor that states neither."""

    visibility_delay_s: Delay = 10.0
    late_apply_s: Delay = 30.0


def read_options(name: str, settings: AdapterSettings, shape: type[T]) -> T:
    given, known = dict(settings.options), shape.__struct_fields__
    if others := sorted(given.keys() - set(known)):
        raise AdapterError(
            f"the {name} adapter has no option {others[0]!r}. It has: {', '.join(known)}"
        )
    try:
        return msgspec.convert(given, shape)
    except msgspec.ValidationError as error:
        raise AdapterError(f"an option of the {name} adapter is wrong: {error}") from None
