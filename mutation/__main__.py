"""python -m mutation [PART ...]: mutate a copy of a commit, and print the score of each part."""

import argparse
import fcntl
import importlib
import json
import os
import random
import re
import subprocess
import sys
import tomllib
from collections import Counter
from itertools import groupby
from pathlib import Path

from mutation.mutants import mutants_of
from mutation.running import Warm, forked, run_cold, run_compiled, swappable, warm_up_numba

HERE = Path(__file__).resolve().parent
PARTS = {x.stem: tomllib.loads(x.read_text(encoding="utf-8")) for x in sorted(HERE.glob("parts/*.toml"))}
LABELS = {
    label: [group for part in PARTS.values() for group in part.get(label, ())]
    for label in ("equivalent", "speed")
}
TARGET = 0.97
_PRELOADED = ("torch", "torch._dynamo", "numba", "sympy", "scipy.linalg", "pydantic", "flint", "gymnasium")


def has_label(mutant, label):
    return any(
        mutant.name in group.get("mutants", ()) or ("rule" in group and re.search(group["rule"], mutant.name))
        for group in LABELS[label]
    )


class Ledger:
    """Every outcome so far. A kill stands while its function is unchanged."""

    def __init__(self, path, commit):
        self.path, self.commit = path, commit
        path.touch()

    def add(self, mutant, outcome, test):
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps([mutant.name, mutant.digest, outcome, test, self.commit]), file=file)

    def read(self):
        rows = map(json.loads, self.path.read_text(encoding="utf-8").splitlines())
        return {(name, digest): (outcome, commit) for name, digest, outcome, _, commit in rows}

    def pending(self, mutants):
        known, unseen = self.read(), ("survived", None)
        mutants = [x for x in mutants if not has_label(x, "equivalent")]
        found = ((x, *known.get((x.name, x.digest), unseen)) for x in mutants)
        return [x for x, outcome, commit in found if outcome == "survived" and commit != self.commit]


def enter_copy(folder, commit):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], text=True).strip()

    commit = git("-C", HERE, "rev-parse", commit)
    git("init", "--quiet", folder)
    git("-C", folder, "fetch", "--quiet", HERE.parent, commit)
    git("-C", folder, "checkout", "--quiet", "--force", "--detach", commit)
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    os.environ.update(PYTHONPATH=str(folder), OMP_NUM_THREADS="1")
    return commit


def chosen(part, seed):
    paths = sorted(str(path) for pattern in part["files"] for path in Path().glob(pattern))
    mutants = [x for path in paths for x in mutants_of(path, Path(path).read_text(encoding="utf-8"))]
    if "sample" not in part:
        return mutants, len(mutants)
    # Each mutant draws its own lot, so that an edit elsewhere leaves the sample as it is.
    drawn = sorted(mutants, key=lambda x: random.Random(f"{seed} {x.name}").random())[: part["sample"]]
    return sorted(drawn, key=lambda x: (x.path, x.span.start)), len(mutants)


def pytest_arguments(part, keyword, path):
    stem = Path(path).stem
    own = next((own for pattern, own in part.get("file", {}).items() if Path(path).match(pattern)), {})
    family = part.get("family", {}).get(stem, [stem])
    patterns = dict.fromkeys(x.format(family=word) for x in (part | own)["tests"] for word in family)
    tests = [str(test) for pattern in patterns for test in sorted(Path().glob(pattern))]
    words = [f"({k.format(family=' or '.join(family))})" for k in (part.get("k"), own.get("k"), keyword) if k]
    return [*tests, "-m", "not peers and not slow", "-k", " and ".join(words)]


def run(mutants, arguments, ledger):
    if warm := [x for x in mutants if x.function in swappable(x.source)]:
        _, code = forked(lambda _: os._exit(Warm(warm, ledger.add).run(arguments)))
        assert code == 0, f"the run of {arguments} broke down"
    if cold := [x for x in mutants if x.function not in swappable(x.source)]:
        control = run_cold(cold[0].path, cold[0].source, arguments)
        assert control == ("survived", None), f"with no mutation: {control}"
        for mutant in cold:
            ledger.add(mutant, *run_cold(mutant.path, mutant.mutated, arguments))


def run_part(part, mutants, keyword, ledger):
    """A compiled part has a round in each of its environments, and only the last can pass a mutant."""
    environments = part.get("compiled", [{}])

    def job(_):
        # Numba and Triton read their settings on import.
        os.environ.update(environment)
        for module in _PRELOADED:
            importlib.import_module(module)
        if "compiled" in part:
            warm_up_numba()
        selections = {x: pytest_arguments(part, keyword, x) for x in {x.path for x in pending}}
        for arguments, batch in groupby(pending, lambda x: selections[x.path]):
            if "compiled" in part:
                run_compiled(list(batch), arguments, record)
            else:
                run(list(batch), arguments, ledger)

    def record(mutant, outcome, test):
        if outcome != "survived" or environment is environments[-1]:
            ledger.add(mutant, outcome, test)

    for environment in environments:
        if pending := ledger.pending(mutants):
            assert not forked(job)[1], f"the run broke down, with {environment}"


def report(name, mutants, population, ledger):
    known, counts = ledger.read(), Counter()
    for mutant in mutants:
        outcome = known.get((mutant.name, mutant.digest), ["not run"])[0]
        if outcome in ("survived", "not run") and has_label(mutant, "equivalent"):
            outcome = "equivalent"
        elif outcome == "survived" and has_label(mutant, "speed"):
            outcome = "survived, changing only speed"
        counts[outcome] += 1
        if outcome == "survived":
            print(mutant.name)
    score = (counts["killed"] + counts["hung"]) / max(len(mutants) - counts["equivalent"], 1)
    print(f"{name}: {score:.1%} killed; {len(mutants)} of {population} mutants: {dict(counts)}", flush=True)
    return score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"of {', '.join(PARTS)}")
    parser.add_argument("--commit", default="HEAD")
    parser.add_argument(
        "--folder", type=Path, default=HERE.parent / ".mutation_cache", help="copy and ledger"
    )
    parser.add_argument("--only", default="", help="a regular expression for the names of mutants")
    parser.add_argument("-k", default="", help="narrow the tests, as in pytest")
    parser.add_argument("--seed", type=int, default=0, help="of the parts that are sampled")
    parser.add_argument("--report", action="store_true", help="run nothing")
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    # Some mutants are written to the copy, so a second run in the same folder waits for the first.
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    ledger = Ledger(folder / "ledger.jsonl", enter_copy(folder / "copy", options.commit))
    scores = []
    for name in options.parts:
        mutants, population = chosen(PARTS[name], options.seed)
        mutants = [mutant for mutant in mutants if re.search(options.only, mutant.name)]
        if not options.report:
            run_part(PARTS[name], mutants, options.k, ledger)
        scores.append(report(name, mutants, population, ledger))
    return min(scores) < TARGET


if __name__ == "__main__":
    sys.exit(main())
