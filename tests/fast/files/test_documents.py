import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from k3sprio.files.documents import MAX_DEPTH, parse_documents
from k3sprio.model.errors import InputError
from tests.fast.model.fuzzing import seeded


def read(text, **options):
    return [document.data for document in parse_documents(text, "f", **options)]


def refusal(text):
    with pytest.raises(InputError) as caught:
        read(text)
    return str(caught.value)


def test_scalars_are_typed_only_where_that_is_safe():
    text = "[22:00, 010, 1.10, 2024-01-01, 7, no, 'no', ~, !!str 7]"
    assert read(text) == [["22:00", "010", "1.10", "2024-01-01", 7, False, "no", None, "7"]]
    assert read("[7, no, null]", typed=False) == [["7", "no", None]]


def test_empty_documents_are_dropped():
    assert read("---\n# nothing\n---\na: 1\n...\n---\nb: 2\n---\n") == [{"a": 1}, {"b": 2}]


def test_json_values_in_a_row_are_documents():
    assert read('{"a": 1}\n{\n\t"b": 2\n}{"c": 3}\n') == [{"a": 1}, {"b": 2}, {"c": 3}]


def test_a_mappings_own_keys_beat_merged_ones():
    assert read("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}")[0]["b"] == {"x": 1, "y": 3}


def test_a_fault_is_on_the_line_of_the_nearest_part_that_exists():
    (document,) = parse_documents("a:\n  - x: 1\n\n  - x: 2\n    x: 3\n", "f")
    assert str(document.fault(("a", 1, "gone"), "is missing")) == "f:4: a[1].gone: is missing"
    assert document.duplicates == [(("a", 1, "x"), 5)]


@pytest.mark.parametrize(
    ("text", "start", "fix"),
    [
        ("a:\n\tb: 1", "f:2:", "spaces, not tabs"),
        ("a: 1\nb: *\n", "f:2:", "quotes around"),
        ("```yaml\na: 1\n```", "f:1:", "backticks"),
        ("a:\xa01\nb:\n  c: 1", "f:2:", "no-break spaces, from line 1"),
        ("a: {{ .Values.x }}", "f:1:", "template"),
        ("a: &a [*a]", "f:1:", "has no anchor"),
        ("a: \0", "f:", "not a text file"),
    ],
)
def test_syntax_faults_name_the_cause(text, start, fix):
    assert refusal(text).startswith(start)
    assert fix in refusal(text)


def test_a_syntax_fault_does_not_quote_the_line():
    assert "hunter2" not in refusal("token: 'hunter2\nnext: 1")


@pytest.mark.parametrize("prefix", ["", "# YAML\n"])
def test_nesting_is_limited(prefix):
    assert read(prefix + "[" * MAX_DEPTH + "]" * MAX_DEPTH)
    for depth in (MAX_DEPTH + 1, 200_000):
        assert "limit of 64 levels" in refusal(prefix + "[" * depth + "]" * depth)


def test_aliases_cannot_nest_deeper():
    text = f"a: &a {'[' * 40}{']' * 40}\nb: {'[' * 40}*a{']' * 40}"
    assert refusal(text).startswith("f:2: is nested deeper")


def test_an_alias_bomb_is_refused_before_its_end():
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 30)]
    assert refusal("\n".join(["k0: &k0 [x]", *levels])).startswith("f:6: aliases expand")


@pytest.mark.parametrize("anchored", ["x" * 100_000, "{? " + "x" * 100_000 + " : 1}"], ids=[1, 2])
def test_a_long_text_counts_for_its_length(anchored):
    assert "aliases expand" in refusal(f"a: &a {anchored}\nb: [{'*a, ' * 200}]")


values = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=8,
)


@seeded()
@given(values, st.booleans())
def test_reads_what_yaml_and_json_write(value, flow):
    data = {"key": value}
    assert read(yaml.safe_dump(data, default_flow_style=flow)) == [data]
    assert read(json.dumps(data)) == [data]


PIECES = [*"[]{},'\"#|>?\t\n", "- ", ": ", "a", "  ", "&a ", "*a ", "<<: ", "---\n", "!!x ", "%"]


@seeded(400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text())
def test_any_text_is_plain_data_or_an_input_error(text):
    with suppress(InputError):
        assert json.dumps(read(text))


def test_half_a_character_is_refused():
    with pytest.raises(InputError, match="Save it as UTF-8"):
        parse_documents("a: 1\nb: \ud800", "file.yaml")


def test_a_key_can_have_an_anchor_or_be_an_alias():
    text = "name: &app bell\nport: &port 80\n&key by: {*app : *key, *port : web}"
    assert parse_documents(text, "f")[0].data["by"] == {"bell": "by", "80": "web"}


@pytest.mark.parametrize("text", ["- a\n" * 11, "[" + "{}," * 10 + "{}]", "---\na\n" * 11])
def test_too_many_values_are_refused(monkeypatch, text):
    monkeypatch.setattr("k3sprio.files.documents.MAX_VALUES", 10)
    with pytest.raises(InputError, match="more than the limit of 10 values"):
        parse_documents(text, "f")
