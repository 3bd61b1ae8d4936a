"""What events are sent to in tests: Mosquitto with a subscriber, and a webhook's receiver. All on loopback."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.runtime.serve.stage import wait_until

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Broker:
    """With `persistence`, it keeps retained messages and subscribers' sessions across a restart."""

    def __init__(self, folder, persistence=False, settings="allow_anonymous true"):
        self.port, self._config, self._subscribers = free_port(), folder / "mosquitto.conf", []
        self._config.write_text(
            f"listener {self.port} 127.0.0.1\nuser {getpass.getuser()}\n{settings}\n"
            f"persistence {str(persistence).lower()}\npersistence_location {folder}/\n"
        )
        self.start()

    def start(self):
        self._process = subprocess.Popen([MOSQUITTO, "-c", self._config], stderr=subprocess.DEVNULL)
        wait_until(self._listening)

    def _listening(self):
        assert self._process.poll() is None, "Mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def subscribe(self):
        self._subscribers.append(Subscriber(self.port, f"subscriber{len(self._subscribers)}"))
        return self._subscribers[-1]

    def close(self):
        for subscriber in self._subscribers:
            subscriber.close()
        self.stop()


class Subscriber:
    def __init__(self, port, name):
        self.latest, self.events = {}, []
        subscribed = threading.Event()
        self._client = client = Client(CallbackAPIVersion.VERSION2, name, clean_session=False)
        client.on_connect = lambda *_: client.subscribe("#", qos=1)
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = self._take
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", port)
        client.loop_start()
        assert subscribed.wait(90)

    def _take(self, client, data, message):
        self.latest[message.topic] = message.payload.decode()
        # Delivery is at least once.
        if message.topic == "edgecap/events" and (event := json.loads(message.payload)) not in self.events:
            self.events.append(event)

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()


class Hook:
    """Answers with `status`, keeps the events that it took, and stalls while `free` is clear."""

    def __init__(self, port=0):
        self.status, self.events, self.requests, self.free = 200, [], [], threading.Event()
        self.free.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._server.hook = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.free.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook, event = self.server.hook, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = hook.status
        hook.requests.append((self.path, self.headers))
        hook.free.wait()
        if status == 200 and event not in hook.events:
            hook.events.append(event)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass
