"""Celery on Redis, which carries one message: there are jobs to claim.

The message holds nothing, so losing or repeating it is harmless, and what is on the broker cannot name a job.
"""

from urllib.parse import urlsplit

from celery import Celery
from kombu.entity import Exchange, Queue
from kombu.exceptions import OperationalError
from redis import RedisError

from farm.spec.errors import UnavailableError, UsageError

WAKE_TASK = "farm.wake"
# Every worker hears every wake-up. With kombu's Broadcast in its place, Celery would not declare the exchange
# before sending, and the Redis transport would then take it for a direct one.
_QUEUE = Queue("npu-farm", Exchange("npu-farm", type="fanout"), routing_key="wake")


class Broker:
    def __init__(self, url: str) -> None:
        self._address = _address(url)
        self.app = Celery("npu-farm", set_as_current=False, fixups=[])
        self.app.conf.update(
            # Celery would let CELERY_BROKER_URL outrank broker_url, but not these.
            broker_read_url=url,
            broker_write_url=url,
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

    def wake_workers(self) -> None:
        try:
            self.app.send_task(WAKE_TASK, ignore_result=True)
        except (OperationalError, RedisError) as error:
            raise UnavailableError(f"Cannot reach the broker at {self._address}: {error}") from None

    def close(self) -> None:
        self.app.close()


def _address(url: str) -> str:
    """The part of the URL that may be shown."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("redis", "rediss") and (parts.path.strip("/") or "0").isdecimal():
            return f"{parts.hostname or 'localhost'}:{parts.port or 6379}"
    except ValueError:
        pass
    raise UsageError("The broker setting (--broker or FARM_BROKER) must be a URL like redis://HOST:6379/0.")
