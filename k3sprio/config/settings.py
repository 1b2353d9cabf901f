"""The settings in config.yaml. Every one has a default; docs/config.md explains them."""

from typing import Annotated, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    IPvAnyAddress,
    field_serializer,
    model_validator,
)

from k3sprio.config.health import HealthConfig
from k3sprio.config.network import NetworkConfig
from k3sprio.config.sections import (
    WITH_PERCENT_SIGN,
    AnyCase,
    Bytes,
    CpuMillis,
    Names,
    Percent,
    Seconds,
    Section,
    as_text,
    at_least,
)
from k3sprio.config.windows import Window
from k3sprio.model import quantities
from k3sprio.model.errors import quoted
from k3sprio.model.quantities import UNLIMITED_BYTES
from k3sprio.model.workloads import ActiveWhen, OnPriority, Resource, Role

DEFAULT_GAP_PERCENT = 2  # between an upper percent and a lower one that is not given
_CELSIUS = range(30, 126)


def parse_allowance_bytes(text: object) -> int:
    word = str(text).strip().lower()
    if word in ("off", "false"):  # YAML 1.1 tools rewrite off as false
        return 0
    if word == "unlimited":
        return UNLIMITED_BYTES
    try:
        return quantities.parse_bytes(text)
    except ValueError:
        raise ValueError(
            f"{quoted(text)} is not a size. Write off, unlimited or, say, 2Gi"
        ) from None


def allowance_text(size_bytes: int) -> str:
    words = {0: "off", UNLIMITED_BYTES: "unlimited"}
    return words.get(size_bytes) or quantities.bytes_quantity(size_bytes)


def parse_max_temperature(text: object) -> int | str:
    word = str(text).strip().lower()
    if word in ("auto", "none"):
        return word
    degrees = word.removesuffix("c").rstrip().removesuffix("°").rstrip()
    if not (degrees.isdecimal() and int(degrees[:4]) in _CELSIUS):
        fix = f"Write auto, none, or whole degrees Celsius from {_CELSIUS[0]} to {_CELSIUS[-1]}"
        raise ValueError(f"{quoted(text)} is not a temperature limit. {fix}")
    return int(degrees)


MaxTemperature = Annotated[
    int | Literal["auto", "none"],
    BeforeValidator(parse_max_temperature, json_schema_input_type=int | str),
]
_READ_ALLOWANCE, _SHOW_ALLOWANCE = as_text(parse_allowance_bytes, allowance_text)
Allowance = Annotated[int, _READ_ALLOWANCE, _SHOW_ALLOWANCE]
Share = Annotated[int, Field(ge=0, le=100), WITH_PERCENT_SIGN]
Threshold = Annotated[int, Field(ge=1, le=100), WITH_PERCENT_SIGN]
OpenThreshold = Annotated[int, Field(ge=1), WITH_PERCENT_SIGN]  # may pass 100
Priority = Annotated[int, Field(ge=-(2**31), le=2**31)]
Port = Annotated[int, Field(ge=1, le=65535)]
# The kernel's least is 1 ms in each 100 ms.
CpuCap = Annotated[CpuMillis, at_least(10, quantities.cpu_quantity)]


class PriorityRange(Section):
    min: Priority = -(2**31)
    max: Priority = 2**31

    @model_validator(mode="after")
    def _ordered(self) -> "PriorityRange":
        if self.min > self.max:
            raise ValueError("min is above max. Exchange them")
        return self


class Match(Section):
    """All that is given must match. A list matches if any item does; `*` and `?` are wildcards."""

    namespace: Names = ()
    labels: dict[str, str] = Field(default_factory=dict)
    priority_class: Names = ()
    priority: PriorityRange | None = None
    owner: Names = ()  # `Job` or `CronJob/nightly-*`
    unit: Names = ()

    @model_validator(mode="after")
    def _pods_or_units(self) -> "Match":
        pods = self.namespace or self.labels or self.priority_class or self.priority or self.owner
        if not pods and not self.unit:
            raise ValueError("nothing to match on. To match every pod, write namespace: '*'")
        if pods and self.unit:
            raise ValueError("a rule matches pods or units, not both. Split it in two")
        return self


class Rule(Section):
    name: str = ""
    match: Match
    role: AnyCase[Role] | None = None
    on_priority: AnyCase[OnPriority] | None = None
    swap_bytes: Allowance | None = None
    active_when: AnyCase[ActiveWhen] | None = None
    max_pause_s: Seconds | None = None
    keep_requests: bool | None = None
    keep_probes: bool | None = None
    keep_deadline: bool | None = None
    lend: bool | None = None

    @model_validator(mode="after")
    def _sets_something(self) -> "Rule":
        if self.model_fields_set <= {"name", "match"}:
            raise ValueError("this rule sets nothing. Add a role, indented as far as match")
        return self


class PriorityConfig(Section):
    namespaces: Names = ("*",)
    start_timeout_s: Seconds = 60
    busy_cpu_millis: CpuMillis = 100
    idle_delay_s: Seconds = 30
    stall_percent: Threshold = 10
    max_memory_bytes: Bytes | None = None


class BatchConfig(Section):
    on_priority: AnyCase[OnPriority] = OnPriority.AUTO
    max_pause_s: Seconds = 600
    shortest_max_pause_s: Seconds = 10
    longest_max_pause_s: Seconds = 86400
    turn_s: Annotated[Seconds, at_least(1, quantities.duration_text)] = 120
    turn_cpu_millis: CpuCap = 100
    cpu_floor_millis: CpuCap = 20
    probe_cpu_floor_millis: CpuCap = 250
    min_hold_s: Seconds = 5
    max_temperature: MaxTemperature = "auto"
    on_battery: AnyCase[Literal["pause", "run"]] = "pause"
    disk_bytes_per_second: Annotated[Bytes, at_least(4096, quantities.bytes_quantity)] | None = None

    @model_validator(mode="after")
    def _ordered(self) -> "BatchConfig":
        if self.shortest_max_pause_s > self.longest_max_pause_s:
            raise ValueError("shortest-max-pause is above longest-max-pause. Lower it")
        return self


class Trigger(Section):
    """Batch work is held back above the upper percent, until it is down to the lower."""

    usual_percents: ClassVar[dict[int, int]] = {}  # the lower that goes with the default upper

    enabled: bool = True
    upper_percent: OpenThreshold
    lower_percent: Percent | None = None
    priority_threshold: int | None = None  # workloads above it are never taken

    @model_validator(mode="after")
    def _ordered(self) -> "Trigger":
        if self.lower_percent is not None and self.lower_percent >= self.upper_percent:
            raise ValueError(
                f"lower-percent ({self.lower_percent}) must be below upper-percent "
                f"({self.upper_percent}). Lower it, or leave it out"
            )
        return self

    @property
    def target_percent(self) -> int:
        if self.lower_percent is not None:
            return self.lower_percent
        just_below = max(0, self.upper_percent - DEFAULT_GAP_PERCENT)
        return self.usual_percents.get(self.upper_percent, just_below)

    @field_serializer("lower_percent")
    def _in_force(self, _: int | None) -> int:
        return self.target_percent


class CpuRequestsTrigger(Trigger):
    usual_percents: ClassVar[dict[int, int]] = {110: 100}
    upper_percent: OpenThreshold = 110


class MemoryRequestsTrigger(Trigger):
    usual_percents: ClassVar[dict[int, int]] = {105: 100}
    upper_percent: OpenThreshold = 105


class CpuUsageTrigger(Trigger):
    upper_percent: Threshold = 95


class MemoryUsageTrigger(Trigger):
    usual_percents: ClassVar[dict[int, int]] = {95: 90}
    upper_percent: Threshold = 95


class CpuPoolConfig(Section):
    requests: CpuRequestsTrigger = Field(default_factory=CpuRequestsTrigger)
    # Off until it is mentioned: a busy CPU is the aim, not a danger.
    usage: CpuUsageTrigger = Field(default_factory=lambda: CpuUsageTrigger(enabled=False))


class MemoryPoolConfig(Section):
    margin_percent: Share = 5
    overcommit_ratio: Annotated[float, Field(ge=1, le=100)] = 1.0
    requests: MemoryRequestsTrigger = Field(default_factory=MemoryRequestsTrigger)
    usage: MemoryUsageTrigger = Field(default_factory=MemoryUsageTrigger)
    lend: bool = True


class PodsPoolConfig(Section):
    margin_percent: Share = 10


class PoolConfig(Section):
    cpu: CpuPoolConfig = Field(default_factory=CpuPoolConfig)
    memory: MemoryPoolConfig = Field(default_factory=MemoryPoolConfig)
    pods: PodsPoolConfig = Field(default_factory=PodsPoolConfig)

    def __getitem__(self, resource: Resource) -> CpuPoolConfig | MemoryPoolConfig:
        return self.cpu if resource is Resource.CPU else self.memory


class SwapConfig(Section):
    zram_ratio: Annotated[float, Field(ge=1, le=10)] = 1.0
    max_per_pod_bytes: Allowance = UNLIMITED_BYTES
    soft_percent: Share = 80
    hard_percent: Share = 95
    thrash_percent: Threshold = 30
    evict: bool = False
    daily_write_budget_bytes: Bytes | None = None
    trim: bool = False
    copy_ahead: AnyCase[Literal["auto", "always", "never"]] = "auto"
    memory_low: AnyCase[Literal["priority", "all", "none"]] = "priority"

    @model_validator(mode="after")
    def _ordered(self) -> "SwapConfig":
        if self.soft_percent > self.hard_percent:
            raise ValueError("soft-percent is above hard-percent. Lower it")
        return self


class RebootConfig(Section):
    when_required: bool = False
    max_wait_s: Seconds = 86400


class HistoryConfig(Section):
    retention_s: Annotated[Seconds, at_least(3600, quantities.duration_text)] = 90 * 86400
    max_rows: Annotated[int, Field(ge=1000)] = 1_000_000


class ConfigMapConfig(Section):
    enabled: bool = True


class WebhookConfig(Section):
    port: Port = 10281


class MetricsConfig(Section):
    enabled: bool = True
    address: IPvAnyAddress = Field(default="127.0.0.1", validate_default=True)
    port: Port = 10282
    pods: bool | None = None  # whether series name pods

    @property
    def names_pods(self) -> bool:
        """Any local user can reach the loopback. Another address is the operator's choice."""
        return not self.address.is_loopback if self.pods is None else self.pods


def _known_version(version: int) -> int:
    if version != 1:
        raise ValueError(f"this k3sprio cannot read version {version}. Write 1, or upgrade k3sprio")
    return version


class Config(Section):
    version: Annotated[int, AfterValidator(_known_version)] = 1
    rules: tuple[Rule, ...] = ()
    windows: tuple[Window, ...] = ()
    priority: PriorityConfig = Field(default_factory=PriorityConfig)
    batch: BatchConfig = Field(default_factory=BatchConfig)
    pool: PoolConfig = Field(default_factory=PoolConfig)
    swap: SwapConfig = Field(default_factory=SwapConfig)
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    reboot: RebootConfig = Field(default_factory=RebootConfig)
    history: HistoryConfig = Field(default_factory=HistoryConfig)
    webhook: WebhookConfig = Field(default_factory=WebhookConfig)
    metrics: MetricsConfig = Field(default_factory=MetricsConfig)
    health: HealthConfig = Field(default_factory=HealthConfig)
    config_map: ConfigMapConfig = Field(default_factory=ConfigMapConfig)

    @model_validator(mode="after")
    def _two_ports(self) -> "Config":
        if self.metrics.enabled and self.metrics.port == self.webhook.port:
            raise ValueError("webhook.port and metrics.port are the same. Change one")
        return self
