"""Where counterexamples are kept, and which functions a saved case may import without asking."""

import hashlib
import json
import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlspec.checking.report import Report
from rlspec.files import read_document, write_document
from rlspec.profiles import CASES_VARIABLE
from rlspec.reports.documents import jsonable
from rlspec.spec.record import Inputs, Operator

if TYPE_CHECKING:
    from rlspec.checking.case_file import SavedCase
    from rlspec.checking.trial import Trial

FORMAT = "rlspec-case"
VERSION = 1
# The second is what `expanduser` raises for a user with no home, as in many containers.
_NO_STATE_FOLDER = (OSError, RuntimeError)


def cases_folder(stated: str | os.PathLike[str] | bool) -> Path | None:
    if isinstance(stated, bool):
        return Path(os.environ.get(CASES_VARIABLE) or "rlspec-cases") if stated else None
    return Path(stated)


def saved_inputs(folder: Path, operator: Operator, target: str | None) -> list[Inputs]:
    """Every saved input of `operator`: first those that `target` itself failed on."""
    cases = [(read(path), path) for path in sorted(folder.glob(f"{operator.name}-*.json"))]
    cases.sort(key=lambda pair: pair[0].function != target)
    return [case.checked_inputs(operator, path) for case, path in cases]


def read(path: Path) -> "SavedCase":
    from rlspec.checking.case_file import SavedCase

    return read_document(path, SavedCase, format=FORMAT, version=VERSION)


def saver(trial: "Trial", folder: Path, target: str | None) -> Callable[[Report], Report]:
    """What saves a report's counterexample, and says where. It pickles, which a trial may not."""
    setting = trial.setting
    about = {"operator": trial.operator.name, "function": target}
    about |= {"declaration": jsonable(trial.declared.declaration.stated())}
    how = {"device": setting.device, "arrays": setting.arrays, "strict": setting.strict}
    return partial(_save, folder, about, how)


def _save(folder: Path, about: dict[str, Any], how: dict[str, Any], report: Report) -> Report:
    assert report.counterexample
    found, target = report.counterexample, about["function"]
    # A fault that bfloat16 hides was found in float32.
    identity = {**about, "dtype": report.setting.partition(",")[0], **how, "inputs": jsonable(found.inputs)}
    path = folder / f"{report.operator}-{_digest(json.dumps(identity))[:8]}.json"
    results = {"problem": report.problem, "got": jsonable(found.got), "exact": jsonable(found.exact)}
    try:
        write_document(path, {"format": FORMAT, "version": VERSION, **identity, **results})
    except OSError as error:
        return replace(report, footer=(*report.footer, f"Could not save it to {path}: {error.strerror}."))
    again = f"Again: {shlex.join(['rlspec', 'replay', str(path)])}"
    if target is None:
        again = f"Again: rlspec.replay({str(path)!r}, function)"
    elif not _remember(target):
        again += f" {shlex.quote(target)}"
    return replace(report, saved=path, footer=(*report.footer, f"Saved to {path}.  {again}"))


def was_checked_here(target: str) -> bool:
    """Whether this user has themselves checked `target` from this folder."""
    try:
        return _mark(target).exists()
    except _NO_STATE_FOLDER:
        return False


def _remember(target: str) -> bool:
    try:
        _mark(target).parent.mkdir(parents=True, exist_ok=True)
        _mark(target).touch()
    except _NO_STATE_FOLDER:
        return False
    return True


def _mark(target: str) -> Path:
    # Outside the project, so that a repository cannot vouch for its own files.
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return state / "rlspec" / "checked" / _digest(f"{Path.cwd()}\0{target}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
