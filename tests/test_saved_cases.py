import json
import math

import pytest

import rlspec
from rlspec.checking import saving
from rlspec.spec.registry import find
from tests.candidates import gae, leaky_gae, storm


@pytest.fixture
def saved():
    return rlspec.check(leaky_gae, "gae", raises=False).saved


def edited(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def test_it_holds_exact_values_and_replays(saved):
    document = json.loads(saved.read_text())
    assert (document["format"], document["version"]) == ("rlspec-case", 1)
    assert document["function"] == "tests.candidates:leaky_gae"
    assert all(isinstance(x, str) for x in document["exact"]["advantages"][0])
    assert rlspec.replay(saved, leaky_gae, raises=False).verdict == "wrong"
    assert rlspec.replay(saved, gae).ok


def test_saved_cases_run_first(tmp_path):
    def wrong_at_one_point(**inputs):
        return storm(**inputs) + (inputs["estimate"] == 123.25)

    assert rlspec.check(wrong_at_one_point, "storm_step", save=tmp_path).ok
    inputs = {"estimate": [[123.25]], "new_grad": [[0]], "old_grad": [["1/2"]], "nu": "0.5"}
    document = {
        "inputs": inputs,
        "dtype": "float32",
        "operator": "storm_step",
        "version": 1,
        "format": "rlspec-case",
    }
    (tmp_path / "storm_step-mine.json").write_text(json.dumps(document))
    report = rlspec.check(wrong_at_one_point, "storm_step", save=tmp_path, raises=False)
    assert (report.verdict, report.cases) == ("wrong", 1)


def test_a_pass_erases_nothing_and_a_repeat_adds_nothing(saved):
    rlspec.check(gae, "gae", only="shapes")
    rlspec.check(leaky_gae, "gae", raises=False)
    assert list(saved.parent.iterdir()) == [saved]


def test_it_reads_back_a_negative_zero_and_python_s_own_nan(tmp_path):
    inputs = {"values": [[-0.0, math.nan]], "mask": [[True, False]]}
    case = {"format": "rlspec-case", "version": 1, "operator": "masked_mean", "dtype": "float32"}
    (tmp_path / "case.json").write_text(json.dumps(case | {"inputs": inputs}))
    read = saving.read(tmp_path / "case.json").checked_inputs(find("masked_mean"), tmp_path)
    assert str(read["values"].tolist()) == "[[-0.0, nan]]"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(saved, encoding):
    saved.write_text(saved.read_text(), encoding=encoding, newline="\r\n")
    assert rlspec.replay(saved, leaky_gae, raises=False).verdict == "wrong"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.update(version=2), "version"),
        (lambda x: x.pop("format"), "format"),
        (lambda x: x.pop("inputs"), "inputs: Field required"),
        (lambda x: x.update(dtype="int8"), "dtype"),
        (lambda x: x.update(device="tpu"), "device"),
        (lambda x: x["inputs"].pop("lam"), "its inputs are"),
        (lambda x: x["inputs"].update(gamma=1.5), r"gamma is 1.5, which is not in \[0, 1\]"),
        (lambda x: x["inputs"].update(gamma=[0.5]), "gamma has the shape"),
        (lambda x: x["inputs"].update(rewards=[[0, 1, 2]]), "has the shape"),
        (lambda x: x["inputs"].update(rewards=[[0, 1], [2]]), "rewards: it is not a rectangular"),
        (lambda x: x["inputs"].update(rewards=[[0, None]]), "rewards"),
        (lambda x: x["inputs"].update(rewards=[[0, "1/0"]]), "rewards: '1/0'"),
        (lambda x: x["inputs"].update(rewards=[[0, "nan"]]), "rewards is outside its domain"),
        (lambda x: x["inputs"].update(rewards=[[0, "1e999"]]), "rewards"),
        (lambda x: x["inputs"].update(truncated=[[2, 0]]), "truncated is outside its domain"),
        (lambda x: x["inputs"].update(truncated=[[0, 0]], next_values=[[5, 0]]), "Inside an episode"),
    ],
)
def test_a_damaged_case_names_the_file_and_the_cause(saved, change, cause):
    edited(saved, change)
    for run in (
        lambda: rlspec.replay(saved, gae, raises=False),
        lambda: rlspec.check(gae, "gae", raises=False),
    ):
        with pytest.raises(ValueError, match=f"{saved.name}.*{cause}"):
            run()


@pytest.mark.parametrize("length", [0, 1, 200])
def test_a_cut_off_file(saved, length):
    saved.write_bytes(saved.read_bytes()[:length])
    with pytest.raises(ValueError, match="not valid JSON"):
        rlspec.replay(saved, gae)


def test_the_report_survives_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "taken").touch()
    report = rlspec.check(leaky_gae, "gae", raises=False, save=tmp_path / "taken")
    assert (report.verdict, report.saved) == ("wrong", None)
    assert "Could not save" in str(report)
