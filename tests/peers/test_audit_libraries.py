"""`rlspec audit` on each library but SB3: the settings below fail, and every other one passes."""

import json
import re
import runpy
from pathlib import Path

import pytest
from typer.testing import CliRunner

import rlspec
from rlspec.adapters.libraries import LIBRARIES, adapter
from rlspec.cli import app

pytestmark = pytest.mark.peers

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted((ROOT / "examples" / "library_faults").glob("*.py"))
# A pattern of the class and its options, with the verdict and some words of the report.
FAULTS = {
    "torchrl": {
        r"SACLoss {'skip_done_states": ("wrong", "only timed out"),
        r"DiscreteSACLoss {'skip_done_states": ("wrong", "a time-out is treated as a termination"),
        r"DQNLoss {(?!.*categorical)": ("wrong", "tied best actions are summed"),
        r"DiscreteCQLLoss {(?!.*categorical)": ("wrong", "tied best actions are summed"),
        r"TD3BCLoss {'padded": ("wrong", "never gave"),
        r"\w*PPOLoss {'normalize_advantage': True, 'padded": ("wrong", "policy"),
        r"VTrace ": ("wrong", "The target for"),
        r"GAE {'vectorized': True}|(TDLambdaEstimator|vec_\w+|reward2go) {}": ("crashed", "IndexError"),
        r"vec_td1_return_estimate .*each step": ("crashed", "IndexError"),
        r"vec_\w+ .*0\.0005": ("wrong", "is wrong"),
        r"PrioritizedSampler {'max_priority_within_buffer": ("wrong", "has weight"),
    },
    "skrl": {
        r"(A2C|PPO|RPO|TRPO) {}|compute_gae {'agent': '\w+'}": ("wrong", "runs on through a time-out"),
        r"\w+ {'time_limit_bootstrap': True}": ("wrong", "both terminates and times out"),
        r"SequentialTrainer .*next_step": ("wrong", "where no action was taken"),
        r"SequentialTrainer .*same_step": ("wrong", "the next episode's first observation"),
        r"RandomMemory {'steps_per_call": ("wrong", "len()"),
    },
    "tianshou": {
        r"CQL (?!.*ends)": ("wrong", "a time-out is treated as a termination"),
        r"TD3(BC)? {}": ("wrong", "the bounds"),
        r"Collector .*(A2C|horizon': 2)": ("wrong", "the environment was reset"),
        r"Algorithm.compute_nstep_return {}": ("wrong", "rewards"),
        r"ReplayBuffer {'ignore_obs_next": ("wrong", "next_observations"),
    },
    "d3rlpy": {
        r"fit_online ": ("wrong", "is terminal"),
        r"DQN {'reward_scaler': 'ClipRewardScaler', 'n_steps": ("wrong", "The target for"),
    },
    "rlax": {},
}
# JAX compiles once a shape, so one function of each family is enough for every commit.
RLAX_FAMILIES = "truncated_generalized|vtrace_|q_learning|categorical_l2|quantile_regression|clipped_"


def has_a_stand_in(library, subject):
    if library == "rlax":
        return not re.match(RLAX_FAMILIES, subject.name)
    # test_buffers.py has these.
    is_buffer = subject.run.func is rlspec.audit_buffer and subject.name != "PrioritizedSampler"
    return library in ("torchrl", "tianshou") and is_buffer


def sweep(library):
    """Each subject, with the pattern that it fails under, and whether it is the first to pass or fail so."""
    pytest.importorskip(library)
    seen = set()
    for subject in adapter(library).subjects():
        label = f"{subject.name} {subject.options}"
        pattern = next((x for x in FAULTS[library] if re.match(x, label)), None)
        decisive = (pattern or subject.name) not in seen and not has_a_stand_in(library, subject)
        seen.add(pattern or subject.name)
        yield subject, pattern, decisive
    assert seen >= FAULTS[library].keys()


def assert_verdicts(library, wanted):
    surprises = []
    for subject, pattern, decisive in sweep(library):
        if decisive == wanted:
            verdict, words = FAULTS[library].get(pattern, ("passed", ""))
            report = subject.report()
            surprises += [str(report)] * (report.verdict != verdict or words not in str(report))
    assert not surprises, "\n\n".join(surprises)


@pytest.mark.parametrize("library", FAULTS)
def test_each_class_passes_and_each_fault_is_found(library):
    assert_verdicts(library, True)


@pytest.mark.slow
@pytest.mark.parametrize("library", FAULTS)
def test_the_other_settings(library):
    assert_verdicts(library, False)


def test_the_command_gives_one_entry_an_audit():
    pytest.importorskip("torchrl")
    result = CliRunner().invoke(app, ["audit", "torchrl", "--only", "TD3BCLoss", "--json"])
    found = {(x["class"], "padded" in x["options"], x["verdict"]) for x in json.loads(result.stdout)}
    assert result.exit_code == 1
    assert found == {("TD3BCLoss", False, "passed"), ("TD3BCLoss", True, "wrong")}


@pytest.mark.parametrize("name", LIBRARIES)
def test_each_adapter_accepts_the_release_that_is_installed(name):
    pytest.importorskip(LIBRARIES[name].distribution.replace("-", "_"))
    assert list(adapter(name).subjects())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_a_script_shows_the_fault_as_the_docs_give_it(script, capsys):
    library = script.stem.split("_")[0]
    pytest.importorskip({"sb3": "sb3_contrib", "pyribs": "ribs"}.get(library, library))
    assert "rlspec" not in script.read_text()
    runpy.run_path(str(script))
    got, exact = (line.split(" ", 1) for line in capsys.readouterr().out.splitlines()[-2:])
    assert (got[0], exact[0]) == ("got", "exact")
    assert got[1] != exact[1]
    assert (
        f"| `{got[1]}` | `{exact[1]}` | `{script.stem}` |"
        in (ROOT / "docs" / "library-faults.md").read_text()
    )
