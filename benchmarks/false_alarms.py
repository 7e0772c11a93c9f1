"""Count false alarms: `python -m benchmarks.false_alarms`.

The right candidates of tests/blind take turns, each check with a fresh seed, until each has had one and the
number of cases is reached. A case is one input compared. The exit status is 1 if any check did not pass.
"""

import argparse
import itertools
import secrets
import time
from collections import Counter, defaultdict
from fnmatch import fnmatchcase

import jax

from tests.blind.registry import candidates

# In effect none, so that a busy machine raises no alarm.
TIMEOUT = 86_400


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1_000_000, help="the least number of cases to run")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(2**31), help="of the first check")
    parser.add_argument("--profile", default="deep")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of candidates' names, as '*.jit'")
    options = parser.parse_args()
    chosen = [c for c in candidates() if c.is_right and any(fnmatchcase(c.name, p) for p in options.only)]
    if not chosen:
        parser.error("no right candidate has such a name")
    # First, so that a missing compiler shows at once.
    chosen.sort(key=lambda candidate: candidate.compiler is None)

    totals, alarms = defaultdict(Counter), []
    for seed, candidate in enumerate(itertools.cycle(chosen), options.seed):
        started = time.process_time()
        report = candidate.check(profile=options.profile, dtype=options.dtype, seed=seed, timeout=TIMEOUT)
        jax.clear_caches()  # It would keep a program for every shape of every check.
        line = f"{candidate.name:44} seed {seed:10} {report.cases:6,} cases  {report.verdict:10}"
        print(f"{line} {time.process_time() - started:5.1f} s", flush=True)
        if candidate.compiler:
            print(
                *(f"  not covered: {gap}\n" for gap in report.not_covered if "eager" in gap), sep="", end=""
            )
        if not report.ok:
            print(report, flush=True)
            alarms.append(line)
        for group in ("all", f"{candidate.arrays}, {candidate.compiler or 'eager'}"):
            totals[group].update(checks=1, cases=report.cases, alarms=int(not report.ok))
        if totals["all"]["checks"] >= len(chosen) and totals["all"]["cases"] >= options.cases:
            break

    operators = {candidate.operator for candidate in chosen}
    print(f"\n{len(chosen)} candidates of {len(operators)} operators, seeds {options.seed} to {seed}")
    print(f"{options.dtype:18}" + "".join(f"{column:>12}" for column in totals["all"]))
    for group, counts in sorted(totals.items()):
        print(f"{group:18}" + "".join(f"{count:12,}" for count in counts.values()))
    print(*alarms, sep="\n")
    return 1 if alarms else 0


if __name__ == "__main__":
    raise SystemExit(main())
