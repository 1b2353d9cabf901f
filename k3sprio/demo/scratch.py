"""A temporary directory that is removed even if its user is killed."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from k3sprio.demo import janitor
from k3sprio.model.errors import K3sprioError


@contextmanager
def scratch_directory() -> Iterator[Path]:
    # In a session of its own, a signal to our whole process group does not reach it.
    with subprocess.Popen(
        [sys.executable, "-I", "-S", janitor.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as child:
        assert child.stdout
        answer = os.fsdecode(child.stdout.readline().rstrip(b"\n"))
        if not Path(answer).is_absolute():
            raise K3sprioError(f"The demo needs a temporary directory: {answer}. Set TMPDIR")
        yield Path(answer)
