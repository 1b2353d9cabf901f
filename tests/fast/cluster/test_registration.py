import json
import re
from functools import partial

import pytest
import re2
from hypothesis import given
from hypothesis import strategies as st

from k3sprio.admission import selectors
from k3sprio.admission.registration import (
    CLASSES,
    WEBHOOKS,
    Registration,
    unregister,
    webhook_configuration,
)
from k3sprio.config.settings import Config
from k3sprio.kube.pods import parse_pod
from k3sprio.model import names
from k3sprio.model.workloads import Role
from k3sprio.policy.roles import settings_of
from tests.fast.cluster.manifests import pod
from tests.fast.cluster.server import wait_for
from tests.fast.model.fuzzing import seeded

WEBHOOK = f"{WEBHOOKS}/{names.WEBHOOK_CONFIGURATION}"
BATCH_CLASS, PRIORITY_CLASS = f"{CLASSES}/{names.BATCH_CLASS}", f"{CLASSES}/{names.PRIORITY_CLASS}"
configuration = partial(
    webhook_configuration, Config(), "https://127.0.0.1:10281/secret", b"certificate"
)


def test_the_webhook_can_never_block_a_pod():
    for hook in configuration()["webhooks"]:
        assert (hook["failurePolicy"], hook["sideEffects"]) == ("Ignore", "None")
        assert hook["timeoutSeconds"] < 34  # which is what the API server gives a whole creation
        assert hook["clientConfig"]["url"].startswith("https://127.0.0.1:10281/")
        not_system = hook["namespaceSelector"]["matchExpressions"][0]
        assert (not_system["operator"], not_system["values"]) == ("NotIn", ["kube-system"])


def test_it_registers_and_puts_back_what_is_deleted_or_edited(server, api):
    Registration(api, configuration).start()
    everything = {WEBHOOK, BATCH_CLASS, PRIORITY_CLASS}
    wait_for(lambda: set(server.objects) == everything)
    assert server.objects[BATCH_CLASS]["value"] == 0
    assert {server.objects[p]["preemptionPolicy"] for p in everything - {WEBHOOK}} == {"Never"}

    server.delete(BATCH_CLASS)
    server.put(WEBHOOKS, {**server.objects[WEBHOOK], "webhooks": []})
    wait_for(lambda: set(server.objects) == everything and server.objects[WEBHOOK]["webhooks"])
    assert (unregister(api), BATCH_CLASS in server.objects) == (True, True)


def test_a_refusal_is_a_standing_notice(server, api):
    server.refusals["PATCH", WEBHOOK] = 403
    registration = Registration(api, configuration)
    registration.start()
    assert "not registered" in wait_for(lambda: registration.trouble)
    server.refusals.clear()
    registration.refresh()
    wait_for(lambda: not registration.trouble)


def test_with_no_listener_an_old_webhook_is_removed(server, api):
    server.put(WEBHOOKS, configuration())
    Registration(api, None).start()
    wait_for(lambda: set(server.objects) == {BATCH_CLASS, PRIORITY_CLASS})
    assert not unregister(api)


@pytest.mark.parametrize("verb", ["GET", "WATCH"])
@pytest.mark.parametrize("collection", [CLASSES, WEBHOOKS])
def test_a_failing_watch_is_a_standing_notice(server, api, verb, collection):
    server.refusals[verb, collection] = 403
    registration = Registration(api, configuration)
    registration.start()
    wait_for(lambda: f"{collection}: 403" in registration.trouble)
    server.refusals.clear()
    wait_for(lambda: not registration.trouble)


@pytest.mark.parametrize(
    "other",
    [partial(webhook_configuration, Config(), "https://127.0.0.1:10281/secret", b"other"), None],
)
def test_of_two_installs_one_gives_up_and_says_so(server, api, other):
    installs = Registration(api, configuration), Registration(api, other)
    for install in installs:
        install.start()
    wait_for(lambda: any("Another install" in install.trouble for install in installs))
    writes = [write for write in server.writes() if write.path == WEBHOOK]
    assert len(writes) <= 2 * (1 + 3)  # each registers, and takes over three times


def test_our_old_certificate_is_replaced_and_a_reload_tries_again(server, api):
    def stored():
        return server.objects.get(WEBHOOK, {}).get("webhooks") == configuration()["webhooks"]

    registration = Registration(api, configuration)
    registration.start()
    wait_for(stored)
    while not registration.trouble:
        server.put(
            WEBHOOKS,
            webhook_configuration(Config(), "https://127.0.0.1:10281/secret", b"from a backup"),
        )
        wait_for(lambda: stored() or registration.trouble)
    registration.refresh()
    wait_for(lambda: stored() and not registration.trouble)


def evaluate(expression, item):
    """The little CEL that we write, as Python. A missing field raises, as it does there."""
    texts = []

    def put_aside(text):
        texts.append(json.loads(text[0]))
        return f"texts[{len(texts) - 1}]"

    code = re.sub(r'"(?:[^"\\]|\\.)*"', put_aside, expression)
    for cel, python in (
        (r"has\(([\w.]+)\.(\w+)\)", r"('\2' in \1)"),
        (r"\((\([^()]*\)) \? ([\w.]+) : ([^()]+)\)", r"wrap(\2 if \1 else \3)"),
        (r"exists\(o,", "exists(lambda o:"),
        ("&&", "and"),
        (r"\|\|", "or"),
        (r"!\(", "not ("),
    ):
        code = re.sub(cel, python, code)
    request = {"namespace": item["metadata"]["namespace"]}
    return eval(
        code, {"texts": texts, "wrap": wrap, "object": wrap(item), "request": wrap(request)}
    )


class Text(str):
    def matches(self, pattern):
        return bool(re2.search(pattern, str(self)))

    def lowerAscii(self):
        return Text(self.lower())


class Items(list):
    def exists(self, test):
        return any(map(test, self))


class Fields(dict):
    __getattr__ = dict.__getitem__


def wrap(value):
    if isinstance(value, dict):
        return Fields({key: wrap(each) for key, each in value.items()})
    if isinstance(value, list):
        return Items(map(wrap, value))
    return Text(value) if isinstance(value, str) else value


def some(**choices):
    return st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in choices.items()})


matches = some(
    namespace=["ml", "m?", "*", ["a", "ml"], 'm"\\('],
    labels=[{"app": "a.b"}, {"app": "*"}, {"app": "[a]"}],
    priority_class=["low", "l*"],
    priority=[{"max": -1}, {"min": 0, "max": 5}],
    owner=["Job", "cronjob/night*", "Deployment/web", "*/web", "Cron*"],
).filter(bool)
rules = st.fixed_dictionaries({"match": matches, "role": st.sampled_from(["batch", "normal"])})
pods = some(
    role=["batch", "normal", "Batch"],
    namespace=["ml"],
    labels=[{"app": "a.b"}, {"app": "axb"}, {"pod-template-hash": "5d9c"}],
    priorityClassName=["low", names.BATCH_CLASS],
    priority=[-5, 3],
    owner=["Job/nightly-29472480", "ReplicaSet/web-5d9c", "StatefulSet/web"],
).map(lambda keys: pod(**keys))


@seeded(300)
@given(st.lists(rules, max_size=2), pods)
def test_the_api_server_sends_every_batch_pod(rules, item):
    config = Config.model_validate({"rules": rules})
    sent = evaluate(selectors.batch_pod(config), item)
    assert sent or settings_of(parse_pod(item), config).role is not Role.BATCH


@pytest.mark.parametrize(
    ("item", "sent"),
    [
        (pod(), False),
        (pod(labels={"app": "a.b"}), True),
        (pod(labels={"app": "axb"}), False),
        (pod(role="priority", labels={"app": "a.b"}), False),
    ],
)
def test_other_pods_do_not_wait_for_the_webhook(item, sent):
    config = Config.model_validate(
        {"rules": [{"match": {"labels": {"app": "a.b"}}, "role": "batch"}]}
    )
    assert evaluate(selectors.batch_pod(config), item) is sent
