"""Commands and files on the box."""

import io
import shlex
import subprocess
import tarfile
from pathlib import Path, PurePosixPath

from . import network
from .machine import SSH


class CommandError(OSError):
    """A command on the box failed."""


def attempt(command, stdin=b"", timeout_s=120):
    """Run a shell command as root, and return its `returncode`, `stdout` and `stderr`."""
    data = stdin.encode() if isinstance(stdin, str) else stdin
    words = [*network.ENTER, *SSH, command]
    try:
        done = subprocess.run(
            words, input=data, capture_output=True, timeout=timeout_s, check=False
        )
    except subprocess.TimeoutExpired:
        raise CommandError(f"`{command}` did not end within {timeout_s} s") from None
    stdout, stderr = (output.decode(errors="replace") for output in (done.stdout, done.stderr))
    return subprocess.CompletedProcess(command, done.returncode, stdout, stderr)


def run(command, stdin=b"", timeout_s=120):
    """Run a shell command that must succeed, and return its output, stripped."""
    done = attempt(command, stdin, timeout_s)
    if done.returncode:
        raise CommandError(f"`{command}` exited with {done.returncode}: {done.stdout}{done.stderr}")
    return done.stdout.strip()


def spawn(command, **options):
    """Start a shell command and return its Popen."""
    return subprocess.Popen([*network.ENTER, *SSH, command], **options)


def put(path, content, mode=0o644):
    """Write text or bytes to a file, making its folder if need be."""
    folder, file = shlex.quote(str(PurePosixPath(path).parent)), shlex.quote(path)
    run(f"mkdir -p {folder} && cat >{file} && chmod {mode:o} {file}", content)


def put_tree(source, target):
    """Copy what is in a folder of the host into a folder of the box."""

    def as_root(member):
        member.uid = member.gid = 0
        member.uname = member.gname = "root"
        return member

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path in Path(source).iterdir():
            archive.add(path, path.name, filter=as_root)
    folder = shlex.quote(target)
    run(f"mkdir -p {folder} && tar -C {folder} --no-overwrite-dir -xf -", packed.getvalue(), 300)
