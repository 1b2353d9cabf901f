"""The JSON of `suggest`. Keys are only ever added."""

from typing import TypedDict

from k3sprio.model.workloads import Json


class Suggestion(TypedDict):
    kind: str
    namespace: str
    name: str
    role: str
    why: str
    evidence: list[str]
    command: str | None  # None if there is nothing to change, or it has only a generateName
    rule: Json | None  # does the same in the config, where a rule can


class Suggestions(TypedDict):
    suggestions: list[Suggestion]
    left_out: list[Suggestion]  # system workloads, and those that have a role
