"""Events over MQTT, with Home Assistant's discovery and availability."""

import json
import logging
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from queue import SimpleQueue
from typing import Any

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from runtime.errors import EdgecapError
from runtime.result import UNSURE_MARK
from runtime.serve.config import CameraConfig, MqttConfig
from runtime.serve.events import Event

log = logging.getLogger("edgecap")

ONLINE, OFFLINE = "online", "offline"
# Home Assistant takes 255 characters as a state.
STATE_TEMPLATE = f"{{{{ (('{UNSURE_MARK}' if value_json.unsure else '') ~ value_json.caption)[:255] }}}}"


class Mqtt:
    """Paho reconnects, and sends again whatever the broker has not acknowledged."""

    name = "mqtt"

    def __init__(self, config: MqttConfig, cameras: Sequence[CameraConfig]) -> None:
        self._config, self._status = config, f"{config.topic}/status"
        self._node = config.topic.replace("/", "_")
        self._availabilities = [f"{config.topic}/{camera.id}/availability" for camera in cameras]
        # Published at every connection, because a broker that restarts may have kept nothing.
        self._retained = {**dict.fromkeys(self._availabilities, OFFLINE), self._status: ONLINE}
        for camera in cameras if config.discovery else ():
            self._retained |= self._discovery(camera)
        self._lock = threading.Lock()  # or a reconnection could publish an old state over a newer one
        self._acknowledged: SimpleQueue[int] = SimpleQueue()
        self._trouble: str | None = None
        # With a steady name, a new connection ends the old one, whose will might otherwise come after it.
        self._client = client = Client(CallbackAPIVersion.VERSION2, f"{self._node}-{socket.gethostname()}")
        client.username_pw_set(config.username or None, config.password or None)
        client.will_set(self._status, OFFLINE, qos=1, retain=True)
        client.reconnect_delay_set(1, 8)
        tls = config.tls or config.ca_file
        if tls:
            try:
                client.tls_set(config.ca_file)
            except OSError as error:
                raise EdgecapError(f"mqtt: cannot read the ca_file {config.ca_file}: {error}") from error
        client.on_connect, client.on_connect_fail = self._connected, self._unreachable
        client.on_disconnect = self._disconnected
        client.on_publish = lambda _client, _data, number, *_: self._acknowledged.put(number)
        client.connect_async(config.host, config.port or (8883 if tls else 1883))

    def open(self) -> None:
        self._client.loop_start()

    def deliver(self, event: Event) -> None:
        topic, payload = self._config.topic, json.dumps(asdict(event))
        retained = {
            f"{topic}/{event.camera}/state": payload,
            f"{topic}/{event.camera}/availability": OFFLINE if event.state == "lost" else ONLINE,
        }
        with self._lock:
            changed = {name: value for name, value in retained.items() if self._retained.get(name) != value}
            self._retained |= changed
            pending = {self._retain(name, value).mid for name, value in changed.items()}
            pending.add(self._client.publish(f"{topic}/events", payload, qos=1).mid)
        while pending:
            pending.discard(self._acknowledged.get())

    def close(self) -> None:
        self._client.on_disconnect = None
        with suppress(RuntimeError):  # not connected
            for (
                topic
            ) in self._availabilities:  # or a camera that is taken out of the config would stay online
                self._retain(topic, OFFLINE)
            self._retain(self._status, OFFLINE).wait_for_publish(2)
        self._client.disconnect()
        self._client.loop_stop()

    def _retain(self, topic: str, payload: str) -> MQTTMessageInfo:
        return self._client.publish(topic, payload, qos=1, retain=True)

    def _connected(self, client: Client, data: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            self._report(f"the broker refused the connection ({reason}); check the username and password")
            return
        log.info("mqtt: connected to %s", self._config.host)
        self._trouble = None
        with self._lock:
            for topic, payload in self._retained.items():
                self._retain(topic, payload)

    def _unreachable(self, *_: Any) -> None:
        self._report(f"cannot connect to {self._config.host}; check its host, port and tls, and that it runs")

    def _disconnected(self, *_: Any) -> None:
        self._report(self._trouble or "the broker closed the connection")

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("mqtt: %s. Trying again", trouble)
        self._trouble = trouble

    def _discovery(self, camera: CameraConfig) -> dict[str, str]:
        """A device with two entities: the caption, and whether the camera gives frames."""
        topic, node = f"{self._config.topic}/{camera.id}", self._node
        device = {"identifiers": [f"{node}_{camera.id}"], "name": camera.name, "manufacturer": "edgecap"}
        entities: dict[str, dict[str, object]] = {
            "sensor": {
                "name": "Caption",
                "unique_id": f"{node}_{camera.id}_caption",
                "state_topic": f"{topic}/state",
                "value_template": STATE_TEMPLATE,
                "json_attributes_topic": f"{topic}/state",
                "availability": [{"topic": self._status}, {"topic": f"{topic}/availability"}],
                "availability_mode": "all",
            },
            "binary_sensor": {
                "name": "Signal",
                "unique_id": f"{node}_{camera.id}_signal",
                "device_class": "connectivity",
                "state_topic": f"{topic}/availability",
                "payload_on": ONLINE,
                "payload_off": OFFLINE,
                "availability": [{"topic": self._status}],
            },
        }
        prefix = self._config.discovery_prefix
        return {
            f"{prefix}/{kind}/{node}/{camera.id}/config": json.dumps(entity | {"device": device, "qos": 1})
            for kind, entity in entities.items()
        }
