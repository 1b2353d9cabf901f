"""The `network` section of config.yaml."""

from typing import Annotated

from pydantic import Field

from k3sprio.config.sections import Section, as_text
from k3sprio.model.quantities import parse_bits_per_s, rate_text


def _parse_rate(text: object) -> int | None:
    return None if str(text).strip().lower() in ("", "none") else parse_bits_per_s(text)


_READ_RATE, _SHOW_RATE = as_text(_parse_rate, lambda rate: rate and rate_text(rate))
Rate = Annotated[int | None, _READ_RATE, _SHOW_RATE]


class NetworkConfig(Section):
    yield_: bool = True
    uplink_bits_per_s: Rate = Field(default=None, alias="uplink")
    downlink_bits_per_s: Rate = Field(default=None, alias="downlink")
