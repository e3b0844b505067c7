"""How to call somebody's `make`, going by its signature."""

import inspect
import re
from collections.abc import Callable
from typing import Any

_SPELLINGS = {
    "batch_size": ("batch_size", "batchsize", "bs"),
    "shuffle": ("shuffle",),
    "seed": ("seed", "random_state"),
    "drop_last": ("drop_last",),
    "epoch": ("epoch",),
    "rank": ("rank",),
    "world_size": ("world_size", "num_replicas"),
    "shard": ("shard",),
}
_LABELS = re.compile(r"ys?|y_\w+|\w*(label|target|output)s?", re.IGNORECASE)


class Maker:
    """Calls `make` with the data, and with those options that it takes."""

    def __init__(self, make: Callable[..., Any], sharded: bool = False) -> None:
        if not callable(make):
            raise TypeError(f"pass the class or function that makes a loader, got {make!r}")
        self.make, self.signature = make, inspect.signature(make)
        parameters = self.signature.parameters
        self.names = {o: name for o in _SPELLINGS for name in _SPELLINGS[o] if name in parameters}
        others = [name for name in parameters if name not in self.names.values()]
        self.takes_arrays = len(others) > 1 and bool(_LABELS.fullmatch(others[1]))
        self._data_names = others[: 1 + self.takes_arrays]

        needed = ["batch_size"]
        if sharded:
            needed += ["shard"] if "shard" in self.names else ["rank", "world_size"]
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        if self.takes_any:
            self.names = {option: option for option in [*needed, "shuffle"]} | self.names
        if not sharded:
            for option in "rank", "world_size", "shard":
                self.names.pop(option, None)
        if not (set(needed) <= set(self.names) and self._can_call()):
            raise TypeError(self._advice(sharded))

    def __call__(self, data: tuple[Any, ...], **options: Any) -> Any:
        positional, named = self._arguments(data, options)
        return self.make(*positional, **named)

    def default(self, option: str) -> Any:
        parameter = self.signature.parameters.get(self.names.get(option, ""))
        return parameter and parameter.default

    def _arguments(self, data: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, Any]:
        named = {name: options[option] for option, name in self.names.items() if option in options}
        if list(self.signature.parameters)[: len(data)] == self._data_names:
            return data, named
        return (), named | dict(zip(self._data_names, data, strict=True))

    def _can_call(self) -> bool:
        try:
            positional, named = self._arguments((0, 0)[: 1 + self.takes_arrays], self.names)
            self.signature.bind(*positional, **named)
        except (TypeError, ValueError):
            return False
        return True

    def _advice(self, sharded: bool) -> str:
        name = getattr(self.make, "__name__", "make")
        given = "X, y" if self.takes_arrays else "dataset"
        given += ", batch_size, shuffle" + (", rank, world_size" if sharded else "")
        return (
            f"cannot tell how to call {name}{self.signature}; pass an adapter, with the "
            f"arguments on the right put as {name} takes them:\n"
            f"    lambda {given}: {name}({given})"
        )
