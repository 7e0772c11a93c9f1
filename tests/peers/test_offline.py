"""The offline operators against rlax."""

import pytest

import rlspec

pytestmark = pytest.mark.peers


def test_rlax_q_learning_is_the_naive_backup():
    import jax

    rlax = pytest.importorskip("rlax")

    @jax.jit
    def targets(rewards, next_q, terminated, gamma):
        first = jax.numpy.zeros(len(rewards), dtype=int)
        return jax.vmap(rlax.q_learning)(0 * next_q, first, rewards, gamma * ~terminated, next_q)

    assert rlspec.check(targets, "offline_backup_naive", arrays="jax").ok
