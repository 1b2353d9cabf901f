"""Suggested roles as plain text, with what to paste."""

import yaml

from k3sprio.model.names import CONFIG_FILE, ROLE_LABEL, title_of
from k3sprio.model.suggestions import Suggestion, Suggestions
from k3sprio.render.figures import counted
from k3sprio.render.tables import section

_HEADINGS = {
    "priority": "Priority: it starts at once, and batch work makes way for it",
    "batch": "Batch: it is slowed or paused for priority work, and is not killed",
    "normal": "Normal: leave it without a label",
}


def suggestion_lines(answer: Suggestions) -> list[str]:
    found, lines = answer["suggestions"], list[str]()
    for role, heading in _HEADINGS.items():
        its = [line for each in found if each["role"] == role for line in _lines(each)]
        lines += section(heading, its)
    changed = [each for each in found if each["role"] != "normal"]
    commands = [each["command"] or _by_hand(each) for each in changed]
    lines += section("To apply this, run these commands. They restart no pod.", commands)
    rules = [f"  - {_flow(each['rule'])}" for each in changed if each["rule"]]
    if rules and (unmatched := len(changed) - len(rules)):
        pods = counted(unmatched, "pod")
        rules.append(f"  # No rule can name {pods} with no owner and no labels of its own.")
    heading = f"Or add these rules to {CONFIG_FILE}, and run: sudo systemctl reload k3sprio"
    lines += section(heading, ["rules:", *rules] if rules else [])
    closing = "Nothing was changed." if changed else "There is nothing to label."
    if left_out := len(answer["left_out"]):
        closing += (
            f" Not shown: {counted(left_out, 'workload')} of the system, or with a role already. "
            "--json lists all."
        )
    return [*lines, "", closing][1:]


def _by_hand(each: Suggestion) -> str:
    label = f"{ROLE_LABEL}: {each['role']}"
    return f"# {each['kind']} {each['name']} has no name yet, so label its manifest with {label}"


def _flow(rule: object) -> str:
    return yaml.safe_dump(rule, default_flow_style=True, sort_keys=False, width=10_000).strip()


def _lines(each: Suggestion) -> list[str]:
    title = f"{each['kind']} {title_of(each['namespace'], each['name'])}"
    return [f"{title}: {each['why']}", f"    {'; '.join(each['evidence'])}"]
