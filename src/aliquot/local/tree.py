"""Runs a command as if it had been exec'd, and cleans up after the last of its descendants.

The caller's process returns as soon as the command ends. A keeper between the two adopts orphans
and stays while there are any, because they still need the folder that the command was given.
"""

import ctypes
import os
import signal
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from aliquot.model.errors import UnavailableError

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SI_KERNEL = 0x80
_STDERR = 2

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_AWAITED = _FORWARDED | {signal.SIGCHLD}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def run_tree(
    command: list[str],
    environment: dict[str, str],
    clean_up: Callable[[], None],
    beside: Callable[[], None] | None = None,
) -> int:
    """Returns the command's exit status, or 128 plus its signal.

    `beside` runs in a thread of the keeper's for as long as the tree lives.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    reading, writing = os.pipe()
    front = os.getpid()
    keeper = os.fork()
    if keeper == 0:
        os.close(reading)
        _Keeper(front, writing, clean_up).keep(command, environment, beside)
    os.close(writing)
    outcome = _forward_signals_until_told(keeper, reading)
    if outcome < 0:
        raise UnavailableError(
            f"cannot run {command[0]}: {os.strerror(-outcome)}; check the command after --"
        )
    return outcome


def _forward_signals_until_told(keeper: int, reading: int) -> int:
    os.set_blocking(reading, False)
    while True:
        received = signal.sigwaitinfo(_AWAITED)
        if received.si_signo == signal.SIGCHLD:
            with suppress(BlockingIOError):
                return int(os.read(reading, 16) or 128 + signal.SIGKILL)
        # The terminal's Ctrl-C has reached the whole process group already.
        elif received.si_code != _SI_KERNEL or received.si_signo == signal.SIGHUP:
            os.kill(keeper, received.si_signo)


class _Keeper:
    def __init__(self, front: int, writing: int, clean_up: Callable[[], None]) -> None:
        self._front = front
        self._writing = writing
        self._clean_up = clean_up

    def keep(
        self, command: list[str], environment: dict[str, str], beside: Callable[[], None] | None
    ) -> NoReturn:
        try:
            libc = ctypes.CDLL(None)
            libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGCHLD, 0, 0, 0)
            inherited = _callers_descriptors()
            if beside:
                threading.Thread(target=beside, daemon=True).start()
            outcome = self._run(command, environment)
            if _has_living_children():
                self._tell(outcome)
                nowhere = os.open(os.devnull, os.O_RDWR)
                if beside and _nobody_waits_on(_STDERR):  # It may still have something to say.
                    inherited = [each for each in inherited if each != _STDERR]
                for descriptor in inherited:  # or a pipeline would wait for us
                    os.dup2(nowhere, descriptor)
                with suppress(ChildProcessError):
                    while True:
                        os.wait()
                self._clean_up()
            else:
                self._clean_up()
                os.write(self._writing, b"%d" % outcome)
        finally:
            os._exit(0)

    def _run(self, command: list[str], environment: dict[str, str]) -> int:
        """The exit status, or a negative errno."""
        try:
            child = os.posix_spawnp(
                command[0], command, environment, setsigmask=(), setsigdef=_IGNORED_BY_PYTHON
            )
        except OSError as error:
            return -(error.errno or 1)
        while True:
            if os.getppid() != self._front:
                os.kill(child, signal.SIGKILL)
            received = signal.sigwaitinfo(_AWAITED)
            if received.si_signo != signal.SIGCHLD and received.si_pid == self._front:
                os.kill(child, received.si_signo)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    code = os.waitstatus_to_exitcode(ended[1])
                    return code if code >= 0 else 128 - code

    def _tell(self, outcome: int) -> None:
        with suppress(OSError):
            os.write(self._writing, b"%d" % outcome)
            os.kill(self._front, signal.SIGCHLD)


def _has_living_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _nobody_waits_on(descriptor: int) -> bool:
    with suppress(OSError):
        return os.isatty(descriptor) or stat.S_ISREG(os.fstat(descriptor).st_mode)
    return False


def _callers_descriptors() -> list[int]:
    """Not Python's own, which hold the command's locks."""
    listed = os.listdir("/proc/self/fd")
    still_open = (int(name) for name in listed if os.path.lexists(f"/proc/self/fd/{name}"))
    return list(filter(os.get_inheritable, still_open))
