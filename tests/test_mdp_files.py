"""MDP files, the `solve` command and pictures."""

import json
import random
from fractions import Fraction as F
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

from rlspec.cli import app
from rlspec.generate.mdps import Constraints, random_mdp
from rlspec.mdp import MDP, families
from rlspec.reports.pictures import draw_mdp, labels_collide, mdp_figure

AWKWARD = MDP([[[(F(1, 3**70), 0, F(0.1), True), (1 - F(1, 3**70), 0, -(10**400), False)]]], F(0.9))
OUTCOME = {"state": 0, "action": 0, "probability": 1, "next_state": 0, "reward": 1}
DOCUMENT = {
    "format": "rlspec-mdp",
    "version": 1,
    "n_states": 1,
    "n_actions": 1,
    "gamma": 0.9,
    "outcomes": [OUTCOME],
}


@pytest.mark.parametrize("suffix", ["json", "npz"])
@pytest.mark.parametrize("mdp", [AWKWARD, families.gridworld("SS CG"), families.garnet()])
def test_saving_loses_nothing(tmp_path, mdp, suffix):
    mdp.save(tmp_path / f"m.{suffix}")
    loaded = MDP.load(str(tmp_path / f"m.{suffix}"))
    assert (loaded, loaded.layout, loaded.action_names) == (mdp, mdp.layout, mdp.action_names)


def test_a_large_mdp_survives_npz(tmp_path):
    families.garnet(5000).save(tmp_path / "m.npz")
    assert MDP.load(tmp_path / "m.npz") == families.garnet(5000)


def test_json_as_people_save_it(tmp_path):
    outcomes = [OUTCOME | {"probability": 1 / 3, "reward": r, "state": 0.0} for r in (0.1, "1/10", "1e-1")]
    document = DOCUMENT | {"outcomes": outcomes, "version": "1"}
    text = json.dumps(document, indent=1, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "m.json").write_text(text, encoding="utf-8-sig")
    assert MDP.load(tmp_path / "m.json") == MDP([[[(1, 0, "1/10", False)]]], "9/10")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 2}, "version"),
        ({"n_actions": 2}, "state 0, action 1: it has no outcomes"),
        ({"n_states": 10**12}, "limit"),
        ({"gamma": "1e999999999"}, "digits"),
        ({"gamma": True}, "gamma"),
        ({"outcomes": [OUTCOME | {"probability": 0.9}]}, "state 0, action 0: the probabilities sum"),
        ({"outcomes": [OUTCOME | {"reward": float("nan")}]}, "state 0, action 0: reward"),
        ({"outcomes": [OUTCOME | {"state": 1}]}, "state 1, action 0"),
        ({"outcomes": [OUTCOME | {"terminal": True}]}, "terminal"),
    ],
)
def test_bad_json_names_the_file_and_the_cause(tmp_path, changes, cause):
    (tmp_path / "m.json").write_text(json.dumps(DOCUMENT | changes))
    with pytest.raises(ValueError, match=rf"m\.json: .*{cause}"):
        MDP.load(tmp_path / "m.json")


def test_plain_arrays_in_npz_and_never_a_pickle(tmp_path):
    path = tmp_path / "m.npz"
    np.savez(path, transitions=np.ones((1, 1, 1)), rewards=np.float32([[0.1]]))
    assert MDP.load(path, gamma=0.5) == MDP([[[(1, 0, "1/10", False)]]], "1/2")
    with pytest.raises(ValueError, match="lacks the arrays"):
        MDP.load(path)
    np.savez(path, transitions=np.ones((1, 1, 1)), rewards=np.array([[F(1)]]), gamma=0.5)
    with pytest.raises(ValueError, match="npy is pickled"):
        MDP.load(path)


@pytest.mark.parametrize("suffix", ["json", "npz"])
def test_damage_gives_an_mdp_or_a_value_error(tmp_path, suffix):
    path, generator, refused = tmp_path / f"m.{suffix}", random.Random(0), 0
    families.gridworld("SG").save(path)
    sound = path.read_bytes()
    for _ in range(300):
        at = generator.randrange(len(sound))
        path.write_bytes(sound[:at] + generator.randbytes(1) + sound[at + generator.choice([1, 1, 9]) :])
        try:
            assert isinstance(MDP.load(path), MDP)
        except ValueError:
            refused += 1
    assert refused > 150


def run(*arguments):
    return CliRunner().invoke(app, ["solve", *map(str, arguments)], catch_exceptions=False).output


def test_solve_command(tmp_path):
    saved = tmp_path / "chain.json"
    result = run(
        "chain", "--set", "n_states=2", "--set", "slip=0", "--gamma", "1/3", "--json", "--save", saved
    )
    assert json.loads(result)["values"] == ["5", "15"]
    assert json.loads(run(saved, "--gamma", "0.5", "--json", "--float"))["values"] == pytest.approx([10, 20])
    assert "= 14/17" in run("FrozenLake-v1", "--gamma", "1", "--picture", tmp_path / "lake.png")
    assert (tmp_path / "lake.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "grid.txt").write_text("SG\r\n\r\n", encoding="utf-8-sig")
    assert "Value from the start: 1\n" in run(tmp_path / "grid.txt", "--set", "slip=0")
    assert "float64" in run("garnet", "--set", "n_states=400")
    with pytest.raises(LookupError, match="FrozenLake-v1"):
        run("os:Nothing-v0")


def test_pictures_keep_text_as_text_and_mark_both_choices(tmp_path):
    mdp = families.riverswim(2).replace(action_names=["$a^$", "<b>&\x00"])
    draw_mdp(mdp, tmp_path / "m.svg", faulty=[0, 0], title=r"$\nosuch$ </svg>")
    text = " ".join(ElementTree.parse(tmp_path / "m.svg").getroot().itertext())
    for expected in (r"$\nosuch$ </svg>", "$a^$", "<b>&", "r=1/200", "p=3/5", "optimal", "faulty choice"):
        assert expected in text
    with pytest.raises(ValueError, match=r"\.png or \.svg"):
        draw_mdp(mdp, tmp_path / "m.gif")
    with pytest.raises(ValueError, match="at most 400 outcomes"):
        draw_mdp(families.garnet(100), tmp_path / "m.png")


@pytest.mark.parametrize("n_states", [1, 2, 3, 5, 8])
def test_labels_do_not_overlap(n_states):
    constraints = Constraints(n_states, n_states, min_actions=2, deterministic=False, random_rewards=True)
    figure = mdp_figure(random_mdp(n_states, constraints))
    assert not labels_collide(figure)
    figure.axes[0].texts[1].set_position(figure.axes[0].texts[2].get_position())
    assert labels_collide(figure)
