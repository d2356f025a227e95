import msgspec


class MachinesModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
