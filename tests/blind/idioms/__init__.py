"""Right candidates in one library's own idiom, whose algebra differs from the portable body's."""

from . import in_jax, in_numpy, in_torch  # noqa: F401
