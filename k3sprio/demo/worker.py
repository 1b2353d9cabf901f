"""The demo's workload, run as a script: count the primes in a range, one number at a time.

Usage: worker.py PARENT_PID CPU START STOP PROGRESS_FILE

SIGUSR1 makes it wait, as a service does between requests, until SIGUSR2.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1
_BASES = (2, 3, 5, 7)  # enough for Miller-Rabin to be exact below 3,215,031,751
_CHUNK = 1000


def is_prime(number: int) -> bool:
    if number < 2 or any(number % base == 0 for base in _BASES):
        return number in _BASES
    twos = ((number - 1) & (1 - number)).bit_length() - 1
    for base in _BASES:
        power = pow(base, (number - 1) >> twos, number)
        if power != 1 and all(pow(power, 1 << i, number) != number - 1 for i in range(twos)):
            return False
    return True


def _die_with(parent_pid: int) -> None:
    """A stopped process cannot notice that its parent has gone, so the kernel must kill it."""
    if ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL) or os.getppid() != parent_pid:
        sys.exit("cannot tie this process to its parent")


def main() -> None:
    parent_pid, cpu, start, stop = map(int, sys.argv[1:5])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    signal.signal(signal.SIGUSR1, lambda *_: signal.sigwait([signal.SIGUSR2]))
    _die_with(parent_pid)
    os.sched_setaffinity(0, {cpu})
    progress = os.open(sys.argv[5], os.O_WRONLY)
    print("ready", flush=True)
    primes = 0
    for low in range(start, stop, _CHUNK):
        high = min(low + _CHUNK, stop)
        primes += sum(map(is_prime, range(low, high)))
        os.pwrite(progress, (high - start).to_bytes(8, "little"), 0)
    print(primes)


if __name__ == "__main__":
    main()
