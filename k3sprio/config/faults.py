"""What pydantic refused in a user's file, as a message and a fix."""

from collections.abc import Mapping

from pydantic_core import ErrorDetails

from k3sprio.model.errors import did_you_mean, quoted

# What to write instead, by pydantic's type of error.
YAML_SHAPES = {
    **dict.fromkeys(("model_type", "dict_type"), "keys and values, indented below it"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "true or false"),
    **dict.fromkeys(("int_parsing", "int_type"), "a whole number"),
    **dict.fromkeys(("float_parsing", "float_type", "finite_number"), "a number, such as 1.5"),
    "tuple_type": "a list, with a dash before each item",
    "string_type": "one piece of text",
    "ip_any_address": "an IP address, such as 127.0.0.1",
    "greater_than_equal": "{ge:.12g} or more",
    "less_than_equal": "{le:.12g} or less",
}
JSON_SHAPES = YAML_SHAPES | {
    "dataclass_type": "an object in braces",
    "tuple_type": "a list in square brackets",
    "string_type": "text in quotes",
}


def message_and_fix(detail: ErrorDetails, shapes: Mapping[str, str]) -> tuple[str, str]:
    """A validator's own ValueError has its fix as its last sentence."""
    kind, value = detail["type"], detail["input"]
    if kind == "missing":
        return "this key is missing", "Add it."
    if kind == "value_error":
        message, _, fix = str(detail["ctx"]["error"]).rpartition(". ")
        return (message, fix if fix.endswith("?") else f"{fix}.") if message else (fix, "")
    if kind in ("enum", "literal_error"):
        choices = detail["ctx"]["expected"]
        hint = did_you_mean(str(value), choices.split("'")[1::2]) or f"Write {choices}."
        return f"{quoted(value)} is not a choice here", hint
    fix = detail["msg"].replace("Input", "It")
    if kind in shapes:
        fix = f"Write {shapes[kind].format_map(detail.get('ctx', {}))}"
    return "it has no value" if value is None else f"{quoted(value)} is not valid here", f"{fix}."
