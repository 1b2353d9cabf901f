"""How much of the node's CPU may be busy, so that it stays at its temperature limit.

    share = integral + headroom / 20 °C

A CPU's die gains some 15 °C within seconds, and its heat sink the rest over minutes. The gain is
low enough for the first not to swing, and the integral follows the second.
"""

from typing import NamedTuple

from k3sprio.model.plans import Explanation, HeatState
from k3sprio.model.reasons import Reason
from k3sprio.policy.context import Context

_MARGIN_CELSIUS = 5  # under the point at which the CPU would slow itself
_BAND_CELSIUS, _INTEGRAL_S = 20, 30
_MOST_INTEGRAL = 0.75  # so the cap begins 5 °C under the limit
_SPARE_SHARE = 0.2
FLOOR_PERCENT = 10  # of the node's CPU stays for batch work, so that it finishes in a hot room


class Heat(NamedTuple):
    state: HeatState
    node_millis: int = 0
    why: Explanation | None = None  # None while nothing is capped


def decide_heat(context: Context) -> Heat:
    node, last = context.node, context.last.heat
    if not node.temperature or (headroom := _headroom_celsius(context)) is None:
        return Heat(HeatState())
    used_share = node.used.cpu_millis / node.capacity.cpu_millis
    step = headroom / _BAND_CELSIUS * min(context.elapsed_s / _INTEGRAL_S, 1)
    most = _MOST_INTEGRAL if headroom >= 0 else min(_MOST_INTEGRAL, used_share)
    integral = max(0, min(last.integral + step, most))
    share = integral + headroom / _BAND_CELSIUS
    # A cap goes only once it is not used up, or lifting it would be a jump.
    is_spare = last.share is None or last.share >= used_share + _SPARE_SHARE
    if is_spare and share >= used_share:
        return Heat(HeatState(integral))
    celsius = node.temperature.celsius
    why = Explanation(
        Reason.TOO_HOT, f"it is at {celsius:.0f} °C, and {celsius + headroom:.0f} °C is allowed"
    )
    return Heat(HeatState(integral, share), round(share * node.capacity.cpu_millis), why)


def _headroom_celsius(context: Context) -> float | None:
    limit, temperature = context.config.batch.max_temperature, context.node.temperature
    if not temperature or limit == "none":
        return None
    if limit != "auto":
        return limit - temperature.celsius
    own_headroom = temperature.headroom_celsius
    return None if own_headroom is None or not context.claims else own_headroom - _MARGIN_CELSIUS
