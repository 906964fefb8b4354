"""Passwords and certificates, which [kafka], [redis] and [messages] all name in the same way."""

from pathlib import Path

from ..errors import ConfigError
from .section import Section


def password(table: Section, table_name: str, key: str = "password") -> str | None:
    """The setting `key`, or else what the file named by `<key>_file` holds. None if neither is set."""
    if (secret := getattr(table, key)) is not None:
        return str(secret.reveal())
    if not (file := getattr(table, f"{key}_file")):
        return None
    try:
        return Path(file).read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ConfigError(f"{table_name}.{key}_file: cannot read {file}: {cause}") from None


def require_certificates(
    table_name: str, ca_file: str | None, cert_file: str | None, key_file: str | None, key_password: str
) -> None:
    """Raise ConfigError for a file that cannot be loaded. The clients would report an outage, and no file."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
    except OSError as error:
        raise ConfigError(f"{table_name}.ca_file: cannot load {ca_file} as PEM: {error.strerror}") from None
    try:
        if cert_file:
            # Given None as the password of an encrypted key, OpenSSL would ask at the terminal.
            context.load_cert_chain(cert_file, key_file, key_password)
    except OSError as error:
        raise ConfigError(
            f"{table_name}.cert_file: cannot load {cert_file} with the key in {key_file or cert_file}: "
            f"{error.strerror}. Both must be PEM, and an encrypted key needs {table_name}.key_password."
        ) from None
