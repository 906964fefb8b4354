"""Messages framed for a Schema Registry, each read with the schema that it was written with."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError

from ..config.credentials import password
from ..config.messages import MessagesConfig
from ..errors import ConfigError, EventError, LoginError, StreamnbError, UnavailableError
from .parsing import Read
from .protobuf import ProtobufReader
from .quoting import described
from .refusals import Code, RefusalError

# The registry's own codes for a subject, version or schema that it lacks. A bare 404 is some other server's.
_NOT_FOUND = (40401, 40402, 40403)
_MISSING_KEPT_S = 5


class _RegistryClient(SchemaRegistryClient):
    """Raises streamnb's errors, which tell a registry's fault from a message's, also inside a deserializer."""

    def __init__(self, config: MessagesConfig) -> None:
        urls = [
            urlsplit(url.strip()) for url in (config.registry.reveal() if config.registry else "").split(",")
        ]
        logins = [f"{unquote(url.username)}:{unquote(url.password or '')}" for url in urls if url.username]
        if config.username:
            logins.insert(0, f"{config.username}:{password(config, 'messages')}")
        # The HTTP client logs every URL that it requests, so none may hold a password.
        urls = [url._replace(netloc=url.netloc.rpartition("@")[2]) for url in urls]
        self._address = f"the Schema Registry at {urls[0].netloc}"
        settings = {
            "basic.auth.user.info": logins and logins[0],
            "ssl.ca.location": config.ca_file,
            "ssl.certificate.location": config.cert_file,
            "ssl.key.location": config.key_file,
        }
        # The worker's loop does the waiting, since it has to keep its place in the group meanwhile.
        fixed = {"url": ",".join(url.geturl() for url in urls), "timeout": 5, "max.retries": 0}
        try:
            super().__init__(fixed | {key: value for key, value in settings.items() if value})
        except OSError as error:
            raise ConfigError(f"messages.ca_file, cert_file or key_file cannot be used: {error}") from None
        except ValueError as error:
            raise ConfigError(f"messages: {error}") from None

    def get_schema(self, *arguments: Any, **options: Any) -> Any:
        with self._translated():
            return super().get_schema(*arguments, **options)

    def get_version(self, *arguments: Any, **options: Any) -> Any:
        with self._translated():
            return super().get_version(*arguments, **options)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except SchemaRegistryError as error:
            status = error.http_status_code
            if status == 404 and error.error_code in _NOT_FOUND:
                raise EventError(f"is not in {self._address}") from None
            if status in (401, 403):
                raise LoginError(
                    f"{self._address} refused access (HTTP {status})",
                    remedy="Check messages.username and password.",
                ) from None
            raise UnavailableError(f"{self._address} answered HTTP {status}") from None
        except Exception as error:
            raise UnavailableError(f"{self._address}: {described(error)}") from None


class SchemaReader:
    def __init__(self, config: MessagesConfig) -> None:
        self._client = _RegistryClient(config)
        self._avro: Read = AvroDeserializer(self._client)
        self._readers: dict[int, Read] = {}
        # Remembered briefly, so that a batch of messages with one bad id asks the registry once.
        self._missing: dict[int, str] = {}
        self._missing_until_s = 0.0

    def read(self, value: bytes) -> Any:
        """Raises RefusalError for a message that is at fault, and UnavailableError or DeniedError otherwise."""
        schema_id = int.from_bytes(value[1:5])
        if self._missing and time.monotonic() > self._missing_until_s:
            self._missing.clear()
        try:
            if schema_id not in self._missing:
                if schema_id not in self._readers:
                    self._readers[schema_id] = self._reader(schema_id)
                return self._readers[schema_id](value)
        except EventError as error:
            if not self._missing:
                self._missing_until_s = time.monotonic() + _MISSING_KEPT_S
            self._missing[schema_id] = str(error)
        except StreamnbError:
            raise
        except Exception as error:
            fault = f"does not fit the message: {described(error)}"
            raise RefusalError(Code.BAD_SCHEMA, id=schema_id, fault=fault) from None
        raise RefusalError(Code.BAD_SCHEMA, id=schema_id, fault=self._missing[schema_id])

    def _reader(self, schema_id: int) -> Read:
        # The format matters only to Protobuf, whose schemas otherwise come as source text.
        schema: Schema = self._client.get_schema(schema_id, fmt="serialized")
        rules = schema.rule_set
        if rules and any(
            str(rule.type).startswith("ENCRYPT")
            for rule in [*(rules.domain_rules or ()), *(rules.encoding_rules or ())]
        ):
            raise EventError("encrypts its messages, which needs a messages.decoder that has the keys")
        if schema.schema_type == "PROTOBUF":
            return ProtobufReader(self._client, schema).read
        if schema.schema_type == "JSON":
            return lambda value: json.loads(value[5:])
        return self._avro
