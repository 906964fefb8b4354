"""Starting a confluent-kafka client, and telling why it failed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from ...config.kafka import KafkaConfig
from ...errors import StreamnbError
from .errors import Reporter, is_refusal

T = TypeVar("T")


class Connection:
    """Makes one client, and keeps what its error callback says, which is where the causes are."""

    def __init__(self, config: KafkaConfig, reporter: Reporter) -> None:
        self._config = config
        self._reporter = reporter
        self.cause = ""
        self.all_down = False

    def open(self, kind: Callable[[dict[str, Any]], T], settings: dict[str, Any]) -> T:
        config, password = self._config, self._reporter.password
        settings = settings | {
            "bootstrap.servers": config.servers,
            "client.id": "streamnb",
            "allow.auto.create.topics": False,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1000,
            "security.protocol": config.security_protocol,
            "ssl.ca.location": config.ca_file,
            "ssl.certificate.location": config.cert_file,
            "ssl.key.location": config.key_file,
            "ssl.key.password": config.key_password and config.key_password.reveal(),
            "sasl.mechanism": config.username and config.sasl.upper(),
            "sasl.username": config.username,
            "sasl.password": password and password.reveal(),
        }
        settings = {name: value for name, value in settings.items() if value is not None}
        settings |= {name: value.reveal() for name, value in config.properties.items()}
        try:
            return kind(settings | {"logger": self._reporter, "error_cb": self._note})
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise self._reporter.bad_setting(f"the confluent driver refuses a setting: {cause}") from None

    def _note(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.all_down = True
        elif not is_refusal(self.cause):
            self.cause = error.str()

    def forget(self) -> None:
        self.cause, self.all_down = "", False

    def check(self, doing: str) -> None:
        """The client retries a refused login or certificate for ever."""
        if self.cause and is_refusal(self.cause):
            raise self.error(doing)

    def error(self, doing: str, error: KafkaError | None = None) -> StreamnbError:
        cause = self.cause
        self.forget()
        # Negative codes are the client's own, such as a timeout, and say less than the last cause.
        if error is None or (error.code() < 0 and cause):
            return self._reporter.error(doing, None, cause or "no answer")
        return self._reporter.error(doing, error.code(), error.str())

    @contextmanager
    def translated(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.error(doing, error.args[0]) from None
