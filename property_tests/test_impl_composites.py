"""Operators of `impl` that call others still speak of their own arguments."""

import pytest

from property_tests.catalogue import each_operator
from property_tests.test_impl_arguments import call, plain


@each_operator(lambda operator: operator.name in {"target_free_loss", "distributional_policy_evaluation"})
def test_a_misshapen_array_is_refused_before_another_operator_is_given_it(operator):
    arguments = plain(operator)
    rows = [name for name, array in operator.arrays.items() if array.axes == operator.arrays["rewards"].axes]
    for names in (["rewards"], rows):
        with pytest.raises(ValueError, match="rewards") as refusal:
            call(operator, arguments | {name: arguments[name][..., :1] for name in names})
        assert all(word not in str(refusal.value) for word in ("discounts", "target_probs"))
