import msgspec


class CommandsModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
