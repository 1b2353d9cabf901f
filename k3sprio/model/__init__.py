"""Data only: workloads, snapshots, plans, quantities and the config."""
