"""What a student's process does to itself before it runs their code. Each system has its way."""

import ctypes
import multiprocessing
import os
import signal
import struct
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

NOBODY = 65534  # Linux's user and group that own nothing

# From Linux's headers.
PR_SET_KEEPCAPS = 8
PR_SET_CHILD_SUBREAPER = 36
CAPABILITY_VERSION_3 = 0x20080522
CAP_DAC_READ_SEARCH = 2

# From Windows' headers.
JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9
JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000


def silence() -> None:
    """Cut the process off from the checker's terminal."""
    for stream in 0, 1, 2:
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    # On Windows the old objects would go on using the console's own calls, which now fail.
    sys.stdout = open(1, "w", encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115


def end_with_the_checker(pipe: Connection) -> None:
    """See to it that neither this process nor its children outlive the check."""
    if sys.platform == "win32":
        _join_a_job_of_its_own()
        _when_the_checker_dies(lambda: os._exit(1))
        return

    os.setsid()
    os.set_inheritable(pipe.fileno(), False)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        child = os.fork()
        if child:
            pipe.close()
            _supervise(child)
        os.closerange(3, pipe.fileno())  # the others lead to the server, which a class shares
        os.closerange(pipe.fileno() + 1, 1024)
    else:
        _when_the_checker_dies(lambda: os.killpg(0, signal.SIGKILL))
    os.register_at_fork(after_in_child=pipe.close)  # only one process answers


def _when_the_checker_dies(action: Callable[[], None]) -> None:
    checker = multiprocessing.parent_process()

    def wait() -> None:
        assert checker is not None
        checker.join()
        action()

    threading.Thread(target=wait, daemon=True).start()


def _supervise(child: int) -> None:
    """Wait for `child` to end. Then end its orphans, which Linux hands to this process."""

    def kill(*_: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    signal.signal(signal.SIGTERM, kill)
    _when_the_checker_dies(kill)
    _, status = os.waitpid(child, 0)
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    with suppress(OSError):
        while orphans := children.read_text().split():
            for orphan in map(int, orphans):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)
    os._exit(abs(os.waitstatus_to_exitcode(status)))


def _join_a_job_of_its_own() -> None:
    """Windows ends all processes of a job when its last handle closes, as ours does when we end."""
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = struct.pack("16xI124x", JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)  # only LimitFlags
        kernel.SetInformationJobObject(
            job, JOB_OBJECT_EXTENDED_LIMIT_INFORMATION, limits, len(limits)
        )
        this_process = ctypes.c_void_p(-1)
        kernel.AssignProcessToJobObject(job, this_process)


def limit_memory(megabytes: int) -> None:
    """Allow this much beyond what the process has now. Only Linux enforces such a limit."""
    if sys.platform == "linux":
        import resource

        pages = int(Path("/proc/self/statm").read_text().split()[5])
        limit = pages * resource.getpagesize() + (megabytes << 20)
        with suppress(ValueError):  # the system's own limit is lower
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def can_become_nobody() -> bool:
    return sys.platform == "linux" and os.geteuid() == 0


def become_nobody(folder: Path) -> None:
    """Give up root's rights for good. The process can still write in `folder`."""
    for path in folder, *folder.rglob("*"):
        os.chown(path, NOBODY, NOBODY, follow_symlinks=False)
    os.environ.update(HOME=str(folder), TMPDIR=str(folder))
    tempfile.tempdir = None
    needed = [sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), __file__, str(folder)]

    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)

    # A Python under /root could no longer import anything. Only there, the right to read stays.
    can_read = all(os.access(path, os.R_OK) for path in needed)
    kept = 0 if can_read else 1 << CAP_DAC_READ_SEARCH
    header = struct.pack("Ii", CAPABILITY_VERSION_3, 0)
    if libc.capset(header, struct.pack("II16x", kept, kept)) != 0:  # effective and permitted
        raise PermissionError("the user nobody cannot read Python; install it outside /root")
