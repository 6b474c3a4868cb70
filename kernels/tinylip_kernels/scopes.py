"""Settings that hold within a `with` block, and end with it even if Ctrl-C strikes at its edge."""

import inspect
import io
from collections.abc import Callable, Generator
from contextvars import ContextVar
from functools import partial, wraps
from types import coroutine
from typing import Any, Self, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class Scope(io.IOBase):
    """Gives `variable` a value within a block, or within the function that this decorates.

    Python can raise KeyboardInterrupt on entering any function written in Python, so such an
    `__exit__` may never reach its first line. A file's `__exit__` is written in C, and only calls
    `close`. This class inherits that one, and makes `close` a call into C as well.
    """

    closed = True  # so that nothing calls `close` again when a scope is collected

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self.variable, self.value = variable, value

    def __enter__(self) -> Self:
        if vars(self).get("close"):
            raise RuntimeError("this block has been entered before: make a new one for each `with`")
        before = self.variable.get()
        try:
            self.close = partial(self.variable.reset, self.variable.set(self.value))  # type: ignore[method-assign]
        except BaseException:
            self.variable.set(before)
            raise
        return self

    def __call__(self, function: Function) -> Function:
        """A generator or coroutine has the value while it runs, and not while it is paused."""

        def call(*arguments: Any, **options: Any) -> Any:
            with Scope(self.variable, self.value):
                return function(*arguments, **options)

        def generate(*arguments: Any, **options: Any) -> Any:
            return (yield from self._each_turn(function(*arguments, **options)))

        async def wait(*arguments: Any, **options: Any) -> Any:
            return await self._each_turn(function(*arguments, **options))

        if inspect.isasyncgenfunction(function):
            raise TypeError("an async generator cannot be decorated: use `with` between its yields")
        wrapper: Any = generate if inspect.isgeneratorfunction(function) else call
        wrapper = wait if inspect.iscoroutinefunction(function) else wrapper
        return cast(Function, wraps(function)(wrapper))

    @coroutine
    def _each_turn(self, inner: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """`yield from inner`, with the value set each time that `inner` resumes."""
        resume: Callable[[Any], Any] = inner.send
        message: Any = None
        while True:
            try:
                with Scope(self.variable, self.value):
                    item = resume(message)
            except StopIteration as end:
                return end.value
            try:
                resume, message = inner.send, (yield item)
            except BaseException as error:  # such as the GeneratorExit that closes it
                resume, message = inner.throw, error
