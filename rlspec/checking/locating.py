"""Users' code by name: importing what they point at, and saying where a function or an exception is."""

import functools
import importlib
import importlib.util
import inspect
import operator
import sys
import sysconfig
import traceback
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from rlspec.checking.watching import DEFAULT_TIMEOUT, deadline

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = Path(sysconfig.get_path("purelib"))
_MACHINERY = (
    *(str(_PACKAGE / part) for part in ("checking", "auditing", "search")),
    "<frozen",
    importlib.__file__,
)


def load(target: str, timeout: float = DEFAULT_TIMEOUT) -> Any:
    """The object that "MODULE:NAME" or "FILE.py:NAME" points at.

    In a process of its own, the import may take the default timeout, or `timeout` if that is longer.
    """
    # pytest's FILE.py::NAME means the same.
    where, _, name = target.replace(".py::", ".py:").rpartition(":")
    if not where or not name:
        raise ValueError(f"write MODULE:FUNCTION or FILE.py:FUNCTION, not {target!r}")
    with deadline(max(timeout, DEFAULT_TIMEOUT)):
        module = load_module(where)
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        own = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise LookupError(
            f"{where} has no {name!r}; it has: {', '.join(own[:20]) or 'no functions'}"
        ) from None


def load_module(where: str) -> ModuleType:
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise LookupError(f"there is no file {where}")
    _look_in(Path.cwd())
    try:
        return _import_file(Path(where).resolve()) if is_file else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot import {where}: {describe_exception(error)}") from None


def _look_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _import_file(path: Path) -> ModuleType:
    """As a member of its package, so that relative imports work, or else as `python FILE` would."""
    packages = list(takewhile(_is_package, path.parents))
    if packages and path.stem.isidentifier():
        _look_in(packages[-1].parent)
        # Last, so that its own `types.py` or `logging.py` hides nothing.
        sys.path.append(str(path.parent))
        found = importlib.util.find_spec(packages[-1].name)
        if found and found.origin and Path(found.origin).resolve().parent == packages[-1]:
            parts = path.relative_to(packages[-1].parent).with_suffix("").parts
            return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    _look_in(path.parent)
    return _run_file(path)


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


def _run_file(path: Path) -> ModuleType:
    for name in (path.stem, str(path)):
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
    name = str(path) if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def target_of(function: Callable[..., Any]) -> str | None:
    """What `load` would find `function` by, if anything."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    name = getattr(function, "__name__", "")
    found = getattr(module, name, None)
    file = getattr(module, "__file__", None)
    if module is None or file is None or function not in (found, getattr(found, "function", None)):
        return None
    path = Path(file)
    if module.__package__ or path.is_relative_to(_LIBRARIES):
        return f"{module.__spec__.name if module.__spec__ else module.__name__}:{name}"
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{name}"


def name_of(function: Callable[..., Any]) -> str:
    return str(getattr(_innermost(function), "__name__", type(function).__name__))


def label_of(function: Callable[..., Any]) -> str:
    """Such as "my_ppo.py:41 compute_gae"."""
    code = getattr(_innermost(function), "__code__", None)
    return (
        f"{_short(code.co_filename)}:{code.co_firstlineno} {name_of(function)}" if code else name_of(function)
    )


def describe_exception(error: BaseException) -> str:
    """The exception, then the first and last frames that are not the checker's."""
    lines = [
        f"  {_short(frame.filename)}:{frame.lineno} in {frame.name}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_MACHINERY)
    ]
    message = "".join(traceback.format_exception_only(error)).strip()
    return "\n".join([message[:1000], *(lines if len(lines) <= 4 else [*lines[:2], "  ...", *lines[-2:]])])


def _innermost(function: Callable[..., Any]) -> Any:
    function = inspect.unwrap(function)
    return _innermost(function.func) if isinstance(function, functools.partial) else function


def _short(filename: str) -> str:
    path = Path(filename)
    roots = (root for root in (_LIBRARIES, Path.cwd(), _PACKAGE.parent) if path.is_relative_to(root))
    return str(path.relative_to(next(roots, path.parent)))
