"""Which system calls a job can make: the filter closes what Landlock leaves open.

Calls numbered from 424 on are absent unless listed, so a newer kernel opens nothing new. Calls that
need a capability are not listed, since a job has none.
"""

import ctypes
import errno
import os
import socket
import struct

from .linux import MACHINE, call
from .syscalls import NUMBERS

SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
SETTINGS = ("prlimit64", *(f"sched_set{x}" for x in ("affinity", "attr", "param", "scheduler")))
"""These and `SIGNALS` take a process first, and the supervisor checks that it is the job's."""
FILE_CHANGES = ("chmod", "fchmod", "fchmodat", "utimensat")
"""The supervisor does these on the job's behalf, within the scratch folder."""

_FORBIDDEN = """
    socket connect bind sendmsg sendmmsg
    unshare setns seccomp bpf perf_event_open userfaultfd syslog
    ptrace process_vm_readv process_vm_writev kcmp migrate_pages move_pages setpriority ioprio_set
    add_key request_key keyctl mq_open mq_unlink memfd_create
    shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
    inotify_add_watch fanotify_init open_by_handle_at utime utimes futimesat
"""
_UNSUPPORTED = """
    fallocate setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr
    getxattr lgetxattr listxattr llistxattr
"""
# As root, tar and `cp -p` fail unless these seem to work.
_IGNORED = "chown fchown lchown fchownat"

_FIRST_RECENT_CALL = 424
_RECENT_CALLS = (436, 439, 441)  # close_range, faccessat2, epoll_pwait2
# TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_IOCTLS = (0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
# F_SETOWN and F_SETOWN_EX aim signals; F_SETLEASE and F_NOTIFY watch files; F_SETPIPE_SZ.
_FORBIDDEN_FCNTLS = (8, 15, 1024, 1026, 1031)
_CLONE_UNTRACED_OR_NEW_USER = 0x00800000 | 0x10000000
_AUDIT_ARCH = 0xC000003E if MACHINE == "x86_64" else 0xC00000B7

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_OFFSET, _ARCH_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_SET_SECCOMP, _MODE_FILTER = 22, 2


def _op(code: int, operand: int, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, 0, skip_if_false, operand)


def _when(test: int, operand: int, then: bytes) -> bytes:
    return _op(test, operand, len(then) // 8) + then


def _fail(number: int) -> bytes:
    return _op(_RETURN, 0x00050000 | number)


_ALLOW, _ASK_SUPERVISOR, _DENY = (
    _op(_RETURN, 0x7FFF0000),
    _op(_RETURN, 0x7FF00000),
    _fail(errno.EPERM),
)


def _by_argument(
    index: int, values: tuple[int, ...], then: bytes, otherwise: bytes, mask: int = 0xFFFFFFFF
) -> bytes:
    load = _op(_LOAD, _ARGUMENTS_OFFSET + 8 * index) + _op(_AND, mask)
    return load + b"".join(_when(_IF_EQUAL, value, then) for value in values) + otherwise


def compile_filter(landlock_version: int | None) -> bytes:
    """The version is None in a container, whose files are read-only without Landlock."""
    rules = {
        **dict.fromkeys(_FORBIDDEN.split(), _DENY),
        **dict.fromkeys(_UNSUPPORTED.split(), _fail(errno.EOPNOTSUPP)),
        **dict.fromkeys(_IGNORED.split(), _fail(0)),
        **dict.fromkeys(SIGNALS + FILE_CHANGES, _ASK_SUPERVISOR),
        **dict.fromkeys(SETTINGS, _by_argument(0, (0,), _ALLOW, _ASK_SUPERVISOR)),
        "clone": _by_argument(0, (0,), _ALLOW, _DENY, _CLONE_UNTRACED_OR_NEW_USER),
        "ioctl": _by_argument(1, _IOCTLS, _ALLOW, _fail(errno.ENOTTY)),
        "fcntl": _by_argument(1, _FORBIDDEN_FCNTLS, _DENY, _ALLOW),
        # asyncio needs a connected pair. A pair for datagrams could write to any address.
        "socketpair": _by_argument(
            0, (socket.AF_UNIX,), _by_argument(1, (socket.SOCK_STREAM,), _ALLOW, _DENY, 0xF), _DENY
        ),
    }
    # Before Linux 6.2, Landlock lets any file be truncated.
    if landlock_version is not None and landlock_version < 3:
        not_for_writing, mask = (os.O_TRUNC, os.O_TRUNC | 3), os.O_TRUNC | 3
        rules["truncate"] = _DENY
        rules["open"] = _by_argument(1, not_for_writing, _DENY, _ALLOW, mask)
        rules["openat"] = _by_argument(2, not_for_writing, _DENY, _ALLOW, mask)
    numbered = {NUMBERS[name]: rule for name, rule in rules.items() if name in NUMBERS}
    numbered |= dict.fromkeys(_RECENT_CALLS, _ALLOW)
    return b"".join(
        [
            _op(_LOAD, _ARCH_OFFSET),
            struct.pack("HBBI", _IF_EQUAL, 1, 0, _AUDIT_ARCH),
            _fail(errno.ENOSYS),
            _op(_LOAD, _NUMBER_OFFSET),
            *(_when(_IF_EQUAL, number, rule) for number, rule in numbered.items()),
            _when(_IF_AT_LEAST, _FIRST_RECENT_CALL, _fail(errno.ENOSYS)),
            _ALLOW,
        ]
    )


def restrict(program: bytes) -> None:
    """Filter the calls of this process and all that it starts."""
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    call("prctl", _SET_SECCOMP, _MODE_FILTER, header, 0, 0)
