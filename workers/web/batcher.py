"""Concurrent requests share one batch, since most of a small batch's cost does not depend on its size."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Request = TypeVar("Request")
Result = TypeVar("Result")


class Batcher(Generic[Request, Result]):
    """Runs one batch at a time, of whatever has arrived meanwhile, so a lone request waits for nothing.

    `work` gives each request its result. An exception that it raises goes to them all.
    """

    def __init__(self, work: Callable[[list[Request]], Awaitable[list[Result]]], batch_bytes: int) -> None:
        self._work = work
        self._batch_bytes = batch_bytes
        self._waiting: deque[tuple[Request, int, asyncio.Future[Result]]] = deque()
        self._task: asyncio.Task[None] | None = None

    def submit(self, request: Request, size_bytes: int) -> "asyncio.Future[Result]":
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._waiting.append((request, size_bytes, future))
        self._task = self._task or loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self._waiting:
            requests, futures, room_bytes = [], [], self._batch_bytes
            while self._waiting and room_bytes > 0:
                request, size_bytes, future = self._waiting.popleft()
                requests.append(request)
                futures.append(future)
                room_bytes -= size_bytes
            try:
                for future, result in zip(futures, await self._work(requests), strict=True):
                    if not future.done():
                        future.set_result(result)
            except Exception as error:
                for future in futures:
                    if not future.done():
                        future.set_exception(error)
        self._task = None
