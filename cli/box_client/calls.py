"""Lets a method be written once, as a coroutine, and be blocking on one class and awaited on another.

A blocking object's coroutines do their I/O by blocking calls. They never suspend, so they run with no
event loop. Reached through the class that defines it, as in `Routes.info(client, name)`, a method is always
the coroutine: that is how one such method calls another.
"""

import functools
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

P = ParamSpec("P")
T = TypeVar("T")


class Blocking:
    pass


class Awaited:
    pass


class _Method:
    def __init__(self, awaited: Callable[..., Any], blocking: Callable[..., Any]) -> None:
        self._awaited = awaited
        self._blocking = functools.wraps(awaited)(blocking)

    def _bind(self, instance: object, owner: type) -> Any:
        function = self._blocking if issubclass(owner, Blocking) else self._awaited
        return function if instance is None else MethodType(function, instance)


class call(_Method, Generic[P, T]):
    """Decorates a method that has one result."""

    def __init__(self, method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        super().__init__(method, lambda *args, **kwargs: finish(method(*args, **kwargs)))

    @overload
    def __get__(self, instance: None, owner: type[Blocking]) -> Callable[Concatenate[Any, P], T]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Concatenate[Any, P], Awaitable[T]]: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Awaited, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance, owner)


class stream(_Method, Generic[P, T]):
    """Decorates a method whose results are iterated over."""

    def __init__(self, method: Callable[Concatenate[Any, P], AsyncGenerator[T]]) -> None:
        super().__init__(method, lambda *args, **kwargs: _iterate(method(*args, **kwargs)))

    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Concatenate[Any, P], AsyncGenerator[T]]: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, Generator[T]]: ...
    @overload
    def __get__(self, instance: Awaited, owner: type) -> Callable[P, AsyncGenerator[T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance, owner)


class BlockingResource(Blocking):
    """For a class with a `close` method."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self: Any, *_: object) -> None:
        self.close()


class AwaitedResource(Awaited):
    """For a class with a `close` method."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self: Any, *_: object) -> None:
        await self.close()


def finish(work: Coroutine[Any, Any, T]) -> T:
    # An event loop in this thread would otherwise adopt the generators, and close them when it ends.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, None)
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        sys.set_asyncgen_hooks(*hooks)
    work.close()
    raise TypeError("A blocking call cannot wait for something asynchronous. Use AsyncClient.")


def _iterate(items: AsyncGenerator[T]) -> Generator[T]:
    async def take() -> T:
        return await anext(items)

    try:
        while True:
            yield finish(take())
    except StopAsyncIteration:
        return
    finally:
        finish(items.aclose())
