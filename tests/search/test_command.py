import json
import sys

import pytest

from rlspec import MDP
from rlspec.cli import main
from tests.search import claims


@pytest.fixture
def refute(monkeypatch, capfd, tmp_path):
    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["rlspec", "refute", "--cases", "200", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capfd.readouterr()

    return run


def test_a_refuted_claim_exits_1_and_leaves_its_files(refute, tmp_path):
    status, out, _ = refute(
        "time-out-as-terminal",
        "--json",
        "--save",
        "m.json",
        "--picture",
        "m.svg",
        "--gamma",
        "3/4",
        "--deterministic",
    )
    document = json.loads(out)
    assert (status, document["verdict"], document["mdp"]["gamma"]) == (1, "refuted", "3/4")
    assert MDP.load(tmp_path / "m.json").n_states == document["mdp"]["n_states"]
    assert json.loads((tmp_path / "m.inputs.json").read_text())["inputs"] == document["inputs"]
    assert "faulty choice" in (tmp_path / "m.svg").read_text()


def test_a_surviving_claim_exits_0(refute):
    status, out, _ = refute(
        "tests.search.claims:values_are_bounded", "--gamma", "0:1/2", "--reward-range", "-1", "2"
    )
    assert status == 0
    assert "rewards -1 to 2, gamma 0 to 1/2" in out


def test_a_target_function_is_a_rule(refute):
    status, out, _ = refute("tests.search.claims:mean_target", "--rule")
    assert status == 1
    assert "regret = " in out


def test_workers_find_a_claim_in_a_file(refute):
    target = f"{claims.__file__}:discount_is_irrelevant"
    assert refute(target, "--workers", "2") == refute(target)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tests.search.claims:raises_with_two_states"], "ZeroDivisionError"),
        (["claims.py"], "name the function too: claims.py:CLAIM"),
        (["tests.search.claims:mean_target"], "pass it with --rule"),
        (["tests.search.claims:torch_target", "--rule"], "It was called on numpy arrays"),
        (["policy-improvment"], "Did you mean policy-improvement"),
        (["policy-improvement", "--ergodic", "--episodic"], "cannot be episodic"),
        (["policy-improvement", "--picture", "m.gif"], ".png or .svg"),
        ([], "give FILE:CLAIM"),
    ],
)
def test_an_error_exits_2(refute, arguments, message):
    status, _, err = refute(*arguments)
    assert status == 2
    assert message in err


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_claim_that_ends_its_process_is_an_error_with_its_mdp(refute, workers):
    status, _, err = refute("tests.search.claims:dies_with_two_states", "--workers", workers)
    assert status == 2
    assert "It ended the process, with status 0" in err
    assert eval(err.partition("It was given ")[2], {"MDP": MDP}).n_states > 1


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_claim_that_hangs_in_compiled_code_is_an_error_with_its_mdp(refute, workers):
    target = "tests.search.claims:sticks_with_two_states"
    status, _, err = refute(target, "--workers", workers, "--timeout", "2")
    assert status == 2
    assert "its process was killed.\nIt was given MDP(" in err


def test_a_flood_does_not_reach_the_result(refute):
    status, out, err = refute("tests.search.claims:floods", "--json")
    assert (status, json.loads(out)["verdict"]) == (0, "survived")
    assert len(err) < 10_000


def test_a_file_that_cannot_be_written_does_not_cost_the_result(refute, tmp_path):
    (tmp_path / "taken.json").mkdir()
    status, out, _ = refute("myopic-policy", "--save", "taken.json")
    assert (status, out.split()[0]) == (2, "REFUTED")


def test_the_list_states_each_claim(refute):
    status, out, _ = refute("--list", "--json")
    assert status == 0
    assert all(statement.endswith(".") for statement in json.loads(out).values())
