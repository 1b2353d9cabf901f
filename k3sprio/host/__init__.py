"""Linux and systemd: cgroups, pressure, swap and probes."""
