import msgspec


class WeightsModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
