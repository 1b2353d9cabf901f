"""The `health` section of the config."""

from k3sprio.model.sections import Section


class HealthConfig(Section):
    pass
