"""`k3sprio doctor` and `k3sprio selftest`."""

import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from k3sprio.cli.install import RootOption, UnitOption, VersionOption, say
from k3sprio.cli.output import JsonFlag, print_json, print_text
from k3sprio.model.printing import printable

commands = typer.Typer()

_Kubeconfig = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The kubeconfig, if not the service's.")
]
_VERDICTS = {True: "kept", False: "BROKEN", None: "untested"}


@commands.command(
    epilog="Examples:\n\nsudo k3sprio doctor\n\n"
    "sudo k3sprio doctor --json | jq '.checks[] | select(.level != \"pass\")'"
)
def doctor(
    root: RootOption = None,
    unit: UnitOption = "",
    k3s_version: VersionOption = "",
    kubeconfig: _Kubeconfig = None,
    as_json: JsonFlag = False,
) -> None:
    """Check the kernel, swap, k3s and the pods, and say how to fix what is wrong.

    It changes nothing. It exits with 1 if a check fails; warnings do not count.
    """
    from k3sprio.setup.doctor.checks import examine
    from k3sprio.setup.doctor.findings import Level
    from k3sprio.setup.machine import Machine

    findings = examine(Machine.at(root), unit, k3s_version, kubeconfig)
    counts = Counter(finding.level for finding in findings)
    if as_json:
        print_json({"ok": not counts[Level.FAIL], "checks": [asdict(each) for each in findings]})
    else:
        width = max(len(finding.name) for finding in findings)
        for finding in findings:
            level = finding.level if finding.level is Level.PASS else finding.level.upper()
            print(f"{level}  {finding.name:{width}}  {printable(finding.message)}")
            fix = finding.fix and f"Fix: {finding.fix.removeprefix('Run: ')}"
            for line in filter(None, (*finding.details, fix)):
                print(f"{'':{width + 8}}{printable(line)}")
        print(f"\n{', '.join(f'{counts[level]} {level}' for level in Level)}")
    sys.exit(1 if counts[Level.FAIL] else 0)


@commands.command(epilog="Examples:\n\nsudo k3sprio selftest\n\nsudo k3sprio selftest --json")
def selftest(
    image: Annotated[
        str,
        typer.Option(metavar="NAME", help="An image that the node has.", show_default="smallest"),
    ] = "",
    kubeconfig: _Kubeconfig = None,
    as_json: JsonFlag = False,
) -> None:
    """Try two of the four promises on this node, with two small throwaway pods.

    It tries that batch work survives, and that priority work starts at once. For failing safely
    and uninstalling, it only reads the settings. Your own batch work is restrained for about
    half a minute, while the test's priority pod runs.
    """
    from k3sprio.kube.client import find_kubeconfig
    from k3sprio.setup.install.plan import require_root
    from k3sprio.setup.install.record import load_record
    from k3sprio.setup.install.steps import alone
    from k3sprio.setup.machine import Machine
    from k3sprio.setup.selftest.scenario import TRIED, judge, run_selftest

    machine = Machine.at(None)
    require_root(machine, "selftest")
    last = record.installation if (record := load_record(machine)) else None
    api = machine.api(find_kubeconfig(kubeconfig or (last.kubeconfig if last else None)))
    with alone(machine):
        promises = judge(run_selftest(machine, api, last.node_name if last else "", image, say))
    ok = all(promise.kept is not False for promise in promises)
    if as_json:
        print_json({"ok": ok, "promises": [asdict(promise) for promise in promises]})
    else:
        for promise in promises:
            only_read = promise.kept and promise.name not in TRIED
            print_text(f"{'set up' if only_read else _VERDICTS[promise.kept]:9}{promise.name}")
            for each in promise.evidence:
                print_text(f"{'':9}{'!' if each.kept is False else '-'} {each.message}")
        print("\nThe first two promises were tried. For the other two, only settings were read.")
    sys.exit(0 if ok else 1)
