"""Every decision, as pure functions: no I/O and no clock. Start at `planner.plan`."""
