"""A limit on the size of a request's headers.

uvicorn has an option for that only with its slow parser, h11. So this extends the fast one, which is no public
interface, and pyproject.toml caps uvicorn's version.
"""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_HEAD_BYTES = 64 << 10


class LimitedHttpProtocol(HttpToolsProtocol):
    _head_bytes = 0
    """Received since the headers last ended or a piece of a body last came, so trailers count too."""

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MOST_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's address and headers are too large.")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)
