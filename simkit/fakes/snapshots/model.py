import msgspec


class SnapshotsModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
