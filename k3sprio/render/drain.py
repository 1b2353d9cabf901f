"""A drain's progress as lines of plain text."""

from k3sprio.model.names import title_of
from k3sprio.model.status import DrainStatus
from k3sprio.render.figures import counted, duration
from k3sprio.render.tables import section, table


def drain_lines(drain: DrainStatus) -> list[str]:
    awaited, lines = drain["waits_for"], []
    if awaited:
        rows = [("WORKLOAD", "STATE", "HAS RUN", "CPU TIME")]
        rows += [
            (
                title_of(p["namespace"], p["name"]),
                p["state"],
                duration(p["ran_s"]),
                duration(p["cpu_s"]),
            )
            for p in awaited
        ]
        heading = (
            f"The drain waits for {counted(len(awaited), 'pod')}. A reboot now would lose "
            f"{duration(sum(pod['cpu_s'] for pod in awaited))} of CPU time"
        )
        lines += section(heading, table(rows, right=(2, 3)))
    others = [f"{title_of(p['namespace'], p['name'])}: {p['why']}" for p in drain["ignores"]]
    return lines + section("The drain does not wait for", others)
