import msgspec


class TasksModel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass
