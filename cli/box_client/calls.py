"""Lets a method be written once, and be blocking on one class and awaited on another.

Such a method does no I/O. It returns a `Call` or a `Stream`, which describes the work and can do it in
either way. The decorators `call` and `stream` choose the way that suits the object. Reached through the
class that defines it, as in `Routes.info(client, name)`, a method only returns its description: that is how
one method builds on another.
"""

import abc
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from box_client.transport import AsyncTransport, BlockingTransport

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


class Call(abc.ABC, Generic[T]):
    """Work that has one result."""

    @abc.abstractmethod
    def run(self, transport: BlockingTransport) -> T: ...

    @abc.abstractmethod
    async def run_async(self, transport: AsyncTransport) -> T: ...

    def then(self, convert: Callable[[T], U]) -> "Call[U]":
        return _Converted(self, convert)


class Stream(abc.ABC, Generic[T]):
    """Work whose results are iterated over."""

    @abc.abstractmethod
    def run(self, transport: BlockingTransport) -> Generator[T]: ...

    @abc.abstractmethod
    def run_async(self, transport: AsyncTransport) -> AsyncGenerator[T]: ...


class _Converted(Call[U]):
    def __init__(self, first: Call[T], convert: Callable[[T], U]) -> None:
        self._first = first
        self._convert = convert

    def run(self, transport: BlockingTransport) -> U:
        return self._convert(self._first.run(transport))

    async def run_async(self, transport: AsyncTransport) -> U:
        return self._convert(await self._first.run_async(transport))


class Blocking:
    """Marks a class whose `_transport` is a `BlockingTransport`."""


class Awaited:
    """Marks a class whose `_transport` is an `AsyncTransport`."""


class _Method:
    def __init__(self, describe: Callable[..., Any], awaited: Callable[..., Any]) -> None:
        def blocking(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
            return describe(owner, *args, **kwargs).run(owner._transport)

        self._describe = describe
        self._blocking = functools.wraps(describe)(blocking)
        self._awaited = functools.wraps(describe)(awaited)

    def _bind(self, instance: object, owner: type) -> Any:
        if not issubclass(owner, Blocking | Awaited):
            return self._describe
        function = self._blocking if issubclass(owner, Blocking) else self._awaited
        return function if instance is None else MethodType(function, instance)


class call(_Method, Generic[P, T]):
    """Decorates a method that returns a `Call`."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        async def awaited(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return await describe(owner, *args, **kwargs).run_async(owner._transport)

        super().__init__(describe, awaited)

    @overload
    def __get__(self, instance: None, owner: type[Blocking]) -> Callable[Concatenate[Any, P], T]: ...
    @overload
    def __get__(
        self, instance: None, owner: type[Awaited]
    ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Concatenate[Any, P], Call[T]]: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, instance: Awaited, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance, owner)


class stream(_Method, Generic[P, T]):
    """Decorates a method that returns a `Stream`."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Stream[T]]) -> None:
        def awaited(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[T]:
            return describe(owner, *args, **kwargs).run_async(owner._transport)

        super().__init__(describe, awaited)

    @overload
    def __get__(
        self, instance: None, owner: type[Blocking]
    ) -> Callable[Concatenate[Any, P], Generator[T]]: ...
    @overload
    def __get__(
        self, instance: None, owner: type[Awaited]
    ) -> Callable[Concatenate[Any, P], AsyncGenerator[T]]: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Callable[Concatenate[Any, P], Stream[T]]: ...
    @overload
    def __get__(self, instance: Blocking, owner: type) -> Callable[P, Generator[T]]: ...
    @overload
    def __get__(self, instance: Awaited, owner: type) -> Callable[P, AsyncGenerator[T]]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self._bind(instance, owner)
