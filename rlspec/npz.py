"""Reading NumPy archives. Nothing is ever unpickled, so reading runs no code."""

import math
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from rlspec.files import reading

# The number and the type of each array's entries, by name.
Sizes = dict[str, tuple[int, np.dtype]]

# What zipfile and NumPy raise on a damaged archive.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, TokenError, SyntaxError, TypeError)


def read_arrays(path: str | Path, admit: Callable[[Sizes], None] | None = None) -> dict[str, np.ndarray]:
    """The arrays of an .npz file. `admit` sees their sizes before any is unpacked, and may raise."""
    with reading(Path(path)):
        try:
            with zipfile.ZipFile(path) as archive:
                members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                sizes = {name: _declared(archive, member) for name, member in members.items()}
                if admit:
                    admit(sizes)
                return {name: npy.read_array(archive.open(member)) for name, member in members.items()}
        except _DAMAGE as error:
            raise ValueError(f"it is not an .npz file, or is damaged ({error})") from None


def _declared(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> tuple[int, np.dtype]:
    with archive.open(member) as file:
        first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError(f"{member.filename:.40} is pickled, and only plain arrays are read")
    # An axis of length 0 takes no room in the file, but does not stop the others from being walked.
    return math.prod(max(length, 1) for length in shape), dtype
