"""A node in a folder, an API server in memory, and monitors written in a line or two."""

import copy
import json
import os
import threading
import time
from functools import partial
from pathlib import Path

from k3sprio.config.settings import Config
from k3sprio.health.config.checking import check_files
from k3sprio.health.monitors.replay import replay
from k3sprio.health.service import Health
from k3sprio.kube.client import ApiError
from k3sprio.kube.events import EventRecorder, NodeEvent
from k3sprio.kube.timestamps import time_text
from k3sprio.model.events import Verb

NODE = "/api/v1/nodes/box"
READ_ONLY = "EXT4-fs (mmcblk0p2): Remounting filesystem read-only"


def wait_for(condition, timeout_s=20):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.01)
    return result


def temporary(pattern, reason="Seen", **more):
    return {"type": "temporary", "reason": reason, "pattern": pattern, **more}


def permanent(condition="Pump", reason="PumpBroken", **more):
    return {"type": "permanent", "condition": condition, "reason": reason, **more}


def monitor(*rules, plugin="kmsg", **more):
    types = dict.fromkeys(rule["condition"] for rule in rules if "condition" in rule)
    conditions = [{"type": name, "reason": f"{name}Fine", "message": "fine"} for name in types]
    return {"plugin": plugin, "source": "test", "conditions": conditions, "rules": rules, **more}


def file_monitor(path, *rules, **more):
    line = {
        "timestamp": r"^\S+",
        "message": " (.*)",
        "timestampFormat": "2006-01-02T15:04:05Z07:00",
    }
    return monitor(*rules, plugin="filelog", logPath=str(path), pluginConfig=line, **more)


def save(folder, content, name="monitor.json"):
    path = Path(folder, name)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
    path.chmod(0o644)
    return path


def script(folder, body, name="check.sh"):
    path = save(folder, f"#!/bin/sh\n{body}\n", name)
    path.chmod(0o755)
    return str(path)


def load(folder, content):
    loaded = check_files([save(folder, content)])
    assert not loaded.faults
    return loaded.monitors[0]


def replayed(monitors, log):
    return list(replay(monitors, log.split("\n"), 0))


def pod(name, owner="ReplicaSet", annotations=None, phase="Running", **spec):
    owners = [{"kind": owner, "name": name, "controller": True}] if owner else []
    metadata = {"name": name, "namespace": "apps", "uid": f"uid-{name}", "ownerReferences": owners}
    metadata |= {"annotations": annotations or {}, "creationTimestamp": "2020-01-01T00:00:00Z"}
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase}}


def _merge(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            _merge(target.setdefault(key, {}), value)
        elif key == "conditions":
            by_type = {item["type"]: item for item in (*target[key], *value)}
            target[key] = [item for item in by_type.values() if "$patch" not in item]
        else:
            target[key] = value


class FakeApi:
    def __init__(self, steps):
        metadata = {"name": "box", "resourceVersion": "1", "annotations": {}}
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
        self.node = {"metadata": metadata, "spec": {}, "status": {"conditions": [ready]}}
        self.pods, self.events, self.writes = {}, [], []
        self.guarded, self.refusals = set(), 0
        self.down = False
        self.evictions = []
        self.watch = self.on_eviction = lambda _: None
        self._steps = steps
        self._lock = threading.RLock()

    def change(self, patch):
        with self._lock:
            _merge(self.node, patch)
            version = int(self.node["metadata"]["resourceVersion"]) + 1
            self.node["metadata"]["resourceVersion"] = str(version)
            self.watch(copy.deepcopy(self.node))

    def get(self, path):
        return self.request("GET", path)

    def items(self, path, query):
        assert (path, query) == ("/api/v1/pods", {"fieldSelector": "spec.nodeName=box"})
        return list(self.pods.values())

    def request(self, method, path, body=None, content_type=None):
        if self.down:
            raise ApiError(0, "The API server does not answer")
        with self._lock:
            if method != "GET":
                self.writes.append(path)
            if path.endswith("/events"):
                self.events.append(body)
            elif path.endswith("/eviction"):
                self._evict(body["metadata"]["name"])
                self.evictions.append(body)
            elif not path.startswith(NODE):
                if path.endswith("/orphan"):
                    raise ApiError(404, "not found")
            elif method == "PATCH":
                version = self.node["metadata"]["resourceVersion"]
                if body["metadata"].get("resourceVersion", version) != version:
                    raise ApiError(409, "conflict")
                self.change(body)
            return copy.deepcopy(self.node)

    def _evict(self, name):
        if name in self.guarded:
            self.refusals += 1
            raise ApiError(429, "disruption budget")
        del self.pods[name]
        self._steps.append(f"evict {name}")
        self.on_eviction(name)


class FakeEngine:
    def __init__(self, steps):
        self.entries, self.sections, self.paused = [], {}, set()
        self.problem, self.reasons = "", {}
        self._steps = steps

    def record(self, entries):
        self.entries += entries

    def set_node_problem(self, text):
        self.problem = text

    def add_section(self, name, read):
        self.sections[name] = read

    def status(self):
        reasons = {uid: self.reasons.get(uid, "memory-pool") for uid in self.paused}
        return {"pods": [{"uid": u, "action": "pause", "reason": r} for u, r in reasons.items()]}

    def submit(self, command):
        self._steps.append(f"{command.verb} {command.target}")
        self.paused.remove(command.target)


class Rig:
    def __init__(self, root):
        self.root = root
        self.steps = []
        self.api, self.engine = FakeApi(self.steps), FakeEngine(self.steps)
        self.events, self.health = EventRecorder(self.api), None
        self._sequence = 0
        for folder in ("dev", "proc/pressure", "run/systemd/units", "monitors"):
            (root / folder).mkdir(parents=True)
        self.monitors = root / "monitors"
        os.mkfifo(root / "dev/kmsg")
        self._kmsg = os.open(root / "dev/kmsg", os.O_RDWR)

    def config(self, **health):
        return Config.model_validate({"health": {"monitors": str(self.monitors), **health}})

    def start(self, dry_run=False, **health):
        self.stop()
        self.engine.problem = ""
        self.health = Health(
            self.config(**health),
            self.api,
            self.engine,
            events=self.events,
            dry_run=dry_run,
            run_dir=self.root,
            root=self.root,
        )
        self.api.watch = partial(self.health.node_changed, peers=0)
        self.health.start()
        self.api.change({})
        if health.get("enabled", True):
            wait_for(lambda: self.status()["monitors"])

    def stop(self):
        if self.health:
            self.health.stop()

    def close(self):
        self.stop()
        os.close(self._kmsg)

    def log(self, text, age_s=0, sequence=None):
        """A record in the kernel's log. Returns its number."""
        self._sequence += 1
        uptime_us = max(0, int((time.monotonic() - age_s) * 1e6))
        os.write(self._kmsg, f"3,{sequence or self._sequence},{uptime_us},-;{text}\n".encode())
        return self._sequence

    def set_foreign(self, name, status, age_s=0):
        item = {
            "type": name,
            "status": status,
            "lastTransitionTime": time_text(time.time() - age_s),
        }
        self.api.change({"status": {"conditions": [item]}})

    def status(self):
        return self.engine.sections["health"]()

    def on_node(self, name):
        return next((c for c in self.api.node["status"]["conditions"] if c["type"] == name), {})

    def wait_for_status(self, name, status):
        wait_for(lambda: self.on_node(name).get("status") == status)
        return self.on_node(name)

    def reasons(self, verb):
        return [entry.reason for entry in self.engine.entries if entry.verb == verb]

    def wait_for_remedy(self, reason):
        return wait_for(lambda: [e for e in self.engine.entries if e.reason == reason])[-1].message

    @property
    def cordoned(self):
        return self.api.node["spec"].get("unschedulable", False)

    @property
    def note(self):
        return json.loads(self.api.node["metadata"]["annotations"].get("k3sprio.io/cordon", "{}"))

    def settle(self):
        """Wait until all that was due before this call has been done."""
        for _ in range(2):
            reason = f"Marker{len(self.api.events)}"
            self.health._announce(NodeEvent(Verb.WARN, reason, ""))
            wait_for(lambda reason=reason: any(e["reason"] == reason for e in self.api.events))
