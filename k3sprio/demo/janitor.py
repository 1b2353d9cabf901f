"""A script that makes a temporary directory, and removes it when standard input closes.

The kernel closes it however the parent ends.
"""

import os
import signal
import sys
import tempfile


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the parent gets it too, and we follow
    try:
        with tempfile.TemporaryDirectory(prefix="k3sprio-demo-") as directory:
            os.write(1, os.fsencode(directory) + b"\n")
            sys.stdin.read()
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
