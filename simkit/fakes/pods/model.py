import msgspec


class PodsModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
