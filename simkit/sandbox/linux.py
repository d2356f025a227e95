"""Linux's system calls that Python has no function for."""

import ctypes
import os
import sys

# For x86-64 and for arm64, which lacks the older calls.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "read": (0, 63),
    "write": (1, 64),
    "open": (2, None),
    "mmap": (9, 222),
    "ioctl": (16, 29),
    "pwrite64": (18, 68),
    "readv": (19, 65),
    "writev": (20, 66),
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "dup": (32, 23),
    "dup2": (33, None),
    "sendfile": (40, 71),
    "connect": (42, 203),
    "accept": (43, 202),
    "sendto": (44, 206),
    "recvfrom": (45, 207),
    "sendmsg": (46, 211),
    "recvmsg": (47, 212),
    "shutdown": (48, 210),
    "bind": (49, 200),
    "listen": (50, 201),
    "clone": (56, 220),
    "fork": (57, None),
    "vfork": (58, None),
    "execve": (59, 221),
    "kill": (62, 129),
    "semget": (64, 190),
    "semop": (65, 193),
    "semctl": (66, 191),
    "msgget": (68, 186),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "fcntl": (72, 25),
    "flock": (73, 32),
    "truncate": (76, 45),
    "ftruncate": (77, 46),
    "rename": (82, None),
    "mkdir": (83, None),
    "rmdir": (84, None),
    "creat": (85, None),
    "link": (86, None),
    "unlink": (87, None),
    "symlink": (88, None),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "ptrace": (101, 117),
    "capget": (125, 90),
    "capset": (126, 91),
    "rt_sigqueueinfo": (129, 138),
    "utime": (132, None),
    "mknod": (133, None),
    "setpriority": (141, 140),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "prctl": (157, 167),
    "settimeofday": (164, 170),
    "mount": (165, 40),
    "umount2": (166, 39),
    "reboot": (169, 142),
    "sethostname": (170, 161),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "tkill": (200, 130),
    "sched_setaffinity": (203, 122),
    "semtimedop": (220, 192),
    "clock_settime": (227, 112),
    "tgkill": (234, 131),
    "utimes": (235, None),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "mq_timedsend": (242, 182),
    "mq_timedreceive": (243, 183),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "ioprio_set": (251, 30),
    "openat": (257, 56),
    "mkdirat": (258, 34),
    "mknodat": (259, 33),
    "fchownat": (260, 54),
    "futimesat": (261, None),
    "unlinkat": (263, 35),
    "renameat": (264, 38),
    "linkat": (265, 37),
    "symlinkat": (266, 36),
    "fchmodat": (268, 53),
    "utimensat": (280, 88),
    "fallocate": (285, 47),
    "accept4": (288, 242),
    "dup3": (292, 24),
    "pwritev": (296, 70),
    "rt_tgsigqueueinfo": (297, 240),
    "recvmmsg": (299, 243),
    "prlimit64": (302, 261),
    "open_by_handle_at": (304, 265),
    "sendmmsg": (307, 269),
    "process_vm_writev": (311, 271),
    "sched_setattr": (314, 274),
    "renameat2": (316, 276),
    "seccomp": (317, 277),
    "execveat": (322, 281),
    "pwritev2": (328, 287),
    "pidfd_send_signal": (424, 424),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "clone3": (435, 435),
    "openat2": (437, 437),
    "landlock_create_ruleset": (444, 444),
    "landlock_add_rule": (445, 445),
    "landlock_restrict_self": (446, 446),
    "fchmodat2": (452, 452),
}
# Nothing is known here of later calls, so confined code finds them missing.
LAST_KNOWN = 462
# Each processor's place in the table, and its name to seccomp.
_PROCESSORS = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_COLUMN, AUDIT_ARCH = _PROCESSORS.get(os.uname().machine, (0, 0))
IS_SUPPORTED = sys.platform == "linux" and bool(AUDIT_ARCH) and sys.maxsize > 2**32
NUMBERS = {name: nr for name, both in _NUMBERS.items() if (nr := both[_COLUMN]) is not None}

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR = -100, 0x100, 0x200
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS, PR_SET_PTRACER = 1, 4, 38, 0x59616D61
_CAPABILITIES_VERSION = 0x20080522
# CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH and FOWNER: root must still read what others own.
_FILE_CAPABILITIES = 0b1111

libc = ctypes.CDLL(None, use_errno=True)


class SignalAction(ctypes.Structure):
    """C's `struct sigaction`."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_ulong * 16),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


def syscall(name: str, *arguments: object) -> int:
    words = [ctypes.c_long(it) if isinstance(it, int) else it for it in (NUMBERS[name], *arguments)]
    result: int = libc.syscall(*words)
    if result == -1:
        raise OSError(error := ctypes.get_errno(), f"{name}: {os.strerror(error)}")
    return result


def prctl(option: int, value: int) -> None:
    syscall("prctl", option, value, 0, 0, 0)


def drop_privileges() -> None:
    """For the calling thread. Root can then no longer set the clock, or change a route."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()
    syscall("capget", header, sets)
    kept = [held & _FILE_CAPABILITIES for held in sets[:3]]
    syscall("capset", header, (ctypes.c_uint32 * 6)(*kept))
