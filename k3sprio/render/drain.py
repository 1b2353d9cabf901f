"""A drain's progress as lines of plain text."""

from k3sprio.model.names import title_of
from k3sprio.model.status import DrainStatus
from k3sprio.render.figures import counted, duration
from k3sprio.render.outlook import rough
from k3sprio.render.tables import section, table


def drain_lines(drain: DrainStatus) -> list[str]:
    awaited, lines = drain["waits_for"], []
    if awaited:
        rows = [("WORKLOAD", "STATE", "HAS RUN", "CPU TIME", "ENDS IN")]
        rows += [
            (
                title_of(p["namespace"], p["name"]),
                p["state"],
                duration(p["ran_s"]),
                duration(p["cpu_s"]),
                rough(p["ends_in_s"]),
            )
            for p in awaited
        ]
        heading = (
            f"The drain waits for {counted(len(awaited), 'pod')}. A reboot now would lose "
            f"{duration(sum(pod['cpu_s'] for pod in awaited))} of CPU time"
        )
        ends_s = [pod["ends_in_s"] for pod in awaited if pod["ends_in_s"] is not None]
        if unknown := len(awaited) - len(ends_s):
            end = f"There is no estimate for {counted(unknown, 'pod')}. k3sprio explain says why."
        else:
            end = f"Going by earlier runs, these should have ended in about {rough(max(ends_s))}."
        lines += section(heading, [*table(rows, right=(2, 3, 4)), end])
    others = [f"{title_of(p['namespace'], p['name'])}: {p['why']}" for p in drain["ignores"]]
    return lines + section("The drain does not wait for", others)
