"""Settings, and what they refuse."""

import pytest
from pydantic import ValidationError, model_validator

from rlspec.impl.agents.config import Config, ReplayConfig
from tests.agents.helpers import refused


def test_what_a_new_replay_agent_inherits():
    assert ReplayConfig().model_dump() == {
        "gamma": 0.99, "hidden": (256, 256), "learning_rate": 3e-4, "batch_size": 256, "capacity": 10**6,
        "learning_starts": 1000, "update_every": 1, "updates": 1,
    }  # fmt: skip


def test_one_width_is_one_hidden_layer():
    assert [ReplayConfig.of({"hidden": x}).hidden for x in (8, [8, 4], ())] == [(8,), (8, 4), ()]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr": 1, "tau": 1}, "there is no setting 'lr'; there are: gamma, hidden, learning_rate, ..."),
        ({"gamma": 1.5, "updates": -1}, "gamma=1.5: Input should be less than or equal to 1"),
        ({"hidden": (8, 0)}, "hidden=0: Input should be greater than or equal to 1"),
        ({"learning_rate": float("inf")}, "learning_rate=inf: Input should be a finite number"),
        ({"updates": "some"}, "updates='some': Input should be a valid integer..."),
    ],
)
def test_the_first_bad_setting_is_named_in_one_line(settings, message):
    with refused(message):
        ReplayConfig.of(settings)


def test_a_rule_across_settings_speaks_for_itself():
    class Discounted(Config):
        @model_validator(mode="after")
        def _discounts(self):
            raise ValueError("gamma must be below 1")

    with refused("gamma must be below 1"):
        Discounted.of({"gamma": 1})


def test_a_config_takes_no_unknown_setting_and_no_change():
    with pytest.raises(ValidationError, match="Extra inputs"):
        Config(lr=1)
    with pytest.raises(ValidationError, match="frozen"):
        Config().gamma = 0.5


def test_a_config_that_is_never_used_costs_no_validator():
    class Unused(Config):
        pass

    assert not Unused.__pydantic_complete__
