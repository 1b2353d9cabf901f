"""What a check has to say."""

from dataclasses import dataclass

from k3sprio.model.errors import Fault
from k3sprio.model.workloads import Word


class Level(Word):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True, slots=True)
class Finding:
    name: str  # of the check, which may have several findings
    level: Level
    message: str
    fix: str = ""
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".rstrip()


def passed(name: str, message: str, details: tuple[str, ...] = ()) -> Finding:
    return Finding(name, Level.PASS, message, details=details)


def warning(name: str, message: str, fix: str) -> Finding:
    return Finding(name, Level.WARN, message, fix)


def failure(name: str, message: str, fix: str) -> Finding:
    return Finding(name, Level.FAIL, message, fix)


def of_fault(name: str, level: Level, fault: Fault) -> Finding:
    where_and_what = Fault(fault.file, fault.message, "", fault.line, fault.place)
    return Finding(name, level, f"{where_and_what}.", fault.fix)
