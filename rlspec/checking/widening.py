"""Run torch code with its half-precision casts undone, to learn whether they explain a failure."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Widening(TorchDispatchMode):
    """Gives float32 wherever half precision is asked for, by autocast too, and notes it in `asked`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.asked: set[str] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Skipping it means importing it, which takes longer than a check.
        return False

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        if options.get("dtype") in (torch.float16, torch.bfloat16):
            self.asked.add(str(options["dtype"]).removeprefix("torch."))
            options["dtype"] = torch.float32
        return function(*args, **options)
