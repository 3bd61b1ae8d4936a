"""Events as JSON, posted to one address."""

from dataclasses import asdict
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import HTTPError

from runtime.serve.config import WebhookConfig
from runtime.serve.events import Event, Rejected, Undelivered

TIMEOUT = 10.0  # seconds
REJECTIONS = (400, 413, 422)  # these are about the event; any other failure is the receiver's, and may pass


class Webhook:
    """No message has the address: Home Assistant's and most others are secrets themselves."""

    name = "webhook"

    def __init__(self, config: WebhookConfig) -> None:
        url = urllib3.util.parse_url(config.url)
        login = urllib3.make_headers(basic_auth=url.auth and unquote(url.auth), basic_auth_encoding="utf-8")
        self._url, self._headers = url._replace(auth=None).url, {**login, **config.headers}
        self._pool = urllib3.PoolManager(retries=False, timeout=TIMEOUT)

    def open(self) -> None:
        """Each event has its own connection."""

    def deliver(self, event: Event) -> None:
        try:
            response = self._pool.request(
                "POST", self._url, json=asdict(event), headers=self._headers, preload_content=False
            )
        except HTTPError as error:
            cause = getattr(error.__cause__, "strerror", None) or type(error).__name__
            raise Undelivered(f"{cause}; check its url, and that the receiver is running") from None
        response.close()  # its body may be endless, and is of no use
        if response.status >= 300:
            failure = Rejected if response.status in REJECTIONS else Undelivered
            raise failure(f"the receiver answered with HTTP {response.status}")

    def close(self) -> None:
        self._pool.clear()
