"""Reading and writing the versioned JSON files that users keep."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

MAX_FILE_BYTES = 256 * 2**20
# A value takes about 100 bytes once parsed, however short it is in the file.
MAX_JSON_VALUES = 5_000_000
MAX_DIGITS = 4000


_EXPONENT = re.compile(r"e([-+]?\d+(_\d+)*)", re.IGNORECASE)


def parse_fraction(text: str) -> Fraction:
    """The exact value of an integer, a decimal or a fraction such as "3/4"."""
    exponent = _EXPONENT.search(text)
    if len(text) > 2 * MAX_DIGITS + 2 or (exponent and abs(float(exponent[1])) > MAX_DIGITS):
        raise ValueError(f"the number {text[:20]!r} has more than {MAX_DIGITS} digits")
    try:
        return Fraction(text)
    except (ValueError, ZeroDivisionError):
        limit = f" of at most {MAX_DIGITS} digits" * (len(text) > MAX_DIGITS)
        raise ValueError(f"{text[:40]!r} is not a finite integer, decimal or fraction{limit}") from None


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Replace `path` whole or not at all, so that a kill or a full disk loses nothing.

    A link stays a link, and a file keeps its permissions. An OSError names `path`.
    """
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is a folder, a device or a pipe")
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_document(path: Path, document: Mapping[str, Any]) -> None:
    write_atomically(path, lambda file: file.write(f"{readable_json(document)}\n".encode()))


def readable_json(value: Any, indent: str = "") -> str:
    """JSON with short parts on one line and long ones opened up, so that arrays read as rows."""
    flat = json.dumps(value, allow_nan=False)
    members = value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
    if len(indent + flat) <= 100 or not any(isinstance(member, Mapping | list) for member in members):
        return flat
    inner = indent + "  "
    if isinstance(value, Mapping):
        lines = (f"{inner}{json.dumps(key)}: {readable_json(member, inner)}" for key, member in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return "[\n" + ",\n".join(inner + readable_json(member, inner) for member in value) + f"\n{indent}]"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever is amiss inside becomes a ValueError that names the file and the cause."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    except MemoryError:
        raise ValueError(f"cannot read {path}: it needs more memory than there is") from None


def read_at_most(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"it is larger than the limit of {limit // 2**20} MiB")
    return content


def read_document[Model](path: Path, model: type[Model], *, format: str, version: int) -> Model:
    """Parse `path` into a pydantic `model`, or raise a ValueError that names the file and the cause.

    Decimals arrive exact, as Decimals. "format" and "version" are checked here and not passed on.
    """
    from pydantic import TypeAdapter, ValidationError

    with reading(path):
        document = _parsed(read_at_most(path, MAX_FILE_BYTES))
        if not isinstance(document, dict) or document.pop("format", None) != format:
            raise ValueError(f'it lacks "format": "{format}"')
        found = document.pop("version", None)
        if found not in (version, str(version)) or isinstance(found, bool):
            raise ValueError(f'its "version" is {found!r:.40}, and this rlspec reads version {version}')
        try:
            return TypeAdapter(model).validate_python(document)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise ValueError(f"{where:.80}: {first['msg'].removeprefix('Value error, ')}") from None


def _parsed(content: bytes) -> Any:
    if sum(map(content.count, (b",", b"[", b"{"))) > MAX_JSON_VALUES:
        raise ValueError(f"it holds more than the limit of {MAX_JSON_VALUES:,} values")
    try:
        return json.loads(content, parse_float=Decimal, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except InvalidOperation:
        raise ValueError(f"a number has more than {MAX_DIGITS} digits") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r:.40} appears twice")
        members[key] = value
    return members
