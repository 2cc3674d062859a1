"""Celery on Redis, which carries one message: there are jobs to claim.

The message holds nothing, so losing or repeating it is harmless, and what is on the broker cannot name a job.
"""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from kombu.entity import Exchange, Queue
from kombu.exceptions import OperationalError
from redis import RedisError

from farm.spec.errors import UnavailableError, UsageError

WAKE_TASK = "farm.wake"
# Every worker hears every wake-up. With kombu's Broadcast in its place, Celery would not declare the exchange
# before sending, and the Redis transport would then take it for a direct one.
_QUEUE = Queue("npu-farm", Exchange("npu-farm", type="fanout"), routing_key="wake")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname")


class _OwnCelery(Celery):  # type: ignore[misc]
    """Celery on our URL alone. Another application's CELERY_BROKER_* variables outrank all its settings."""

    def __init__(self, url: str) -> None:
        super().__init__("npu-farm", set_as_current=False, fixups=[], loader="app")
        self._url = url

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(self._url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self._url, **options)


class Broker:
    def __init__(self, url: str) -> None:
        self._address = _address(url)
        self.app = _OwnCelery(_with_tls_defaults(url))
        self.app.config_from_object({"broker_transport": None})  # or CELERY_CONFIG_MODULE would be imported
        self.app.backend_cls = "disabled"  # only this outranks another application's CELERY_RESULT_BACKEND
        self.app.conf.update(
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            broker_transport_options={"socket_connect_timeout": 2, "socket_timeout": 5, "max_retries": 0},
            accept_content=["json"],
            task_ignore_result=True,
            task_queues=[_QUEUE],
            task_default_queue=_QUEUE.name,
            task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_prefetch_multiplier=0,
        )
        # Celery's own pool is shared by the whole process, whatever the TLS options, and is never closed.
        self._connections = self.app.connection_for_write().Pool(limit=10)

    def wake_workers(self) -> None:
        try:
            with self._connections.acquire(block=True) as connection:
                self.app.send_task(WAKE_TASK, connection=connection, ignore_result=True)
        except (OperationalError, RedisError) as error:
            raise UnavailableError(f"Cannot reach the broker at {self._address}: {error}") from None

    def close(self) -> None:
        self._connections.force_close_all()
        self.app.close()


def _address(url: str) -> str:
    """The part of the URL that may be shown."""
    try:
        parts = urlsplit(url)
        # Any of these would end a password early, and its start would be shown as the host or the port.
        cut_short = ";" in url or "#" in url or "@" in parts.query
        if parts.scheme in ("redis", "rediss") and re.fullmatch("(/[0-9]*)?", parts.path) and not cut_short:
            return f"{parts.hostname or 'localhost'}:{parts.port or 6379}"
    except ValueError:
        pass
    raise UsageError(
        "The broker setting (--broker or FARM_BROKER) must be a URL like redis://HOST:6379/0. "
        "Write any of / ? # ; in its password with percent signs, as in %2F."
    )


def _with_tls_defaults(url: str) -> str:
    """Left to itself, kombu accepts any certificate, and so gives the password to whoever answers."""
    start, _, query = url.partition("?")
    options, secure = dict(parse_qsl(query)), urlsplit(url).scheme == "rediss"
    if options and not (secure and set(options) <= set(_TLS_OPTIONS)):
        raise UsageError(
            f"A broker's URL takes options only with rediss://, and only {', '.join(_TLS_OPTIONS)}."
        )
    if not secure:
        return start
    checking = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if checking not in ("required", "none"):
        raise UsageError("In the broker's URL, ssl_cert_reqs must be required or none.")
    defaults = {"ssl_check_hostname": str(checking == "required")}
    return f"{start}?{urlencode(defaults | options | {'ssl_cert_reqs': checking})}"
