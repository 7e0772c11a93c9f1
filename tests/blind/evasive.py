"""Faults that hide from a checker, of kinds that real code has. They were written without sight of it.

Each takes `x`, the call's inputs, and `kept`, a dict that lasts from call to call.
"""

import math

import torch

from rlspec import impl

from .registry import with_signature_of

FAULTS = {}


def evades(operator):
    def register(body):
        FAULTS[body.__name__] = (operator, body)
        return body

    return register


def fresh(name):
    """The fault's operator, and the fault as a function that has not been called yet."""
    operator, body = FAULTS[name]
    kept = {}
    return operator, with_signature_of(getattr(impl, operator), lambda x: body(x, kept))


def sliced(x, rows, *names):
    return x.right(**{name: getattr(x, name)[rows] for name in names})


def with_gradient_of(value, surrogate):
    return value.detach() + (surrogate - surrogate.detach())


# Stale state


@evades("categorical_projection")
def support_cached_by_atom_count(x, kept):
    v_min, v_max = kept.setdefault(x.probs.shape[1], (x.v_min, x.v_max))
    return x.right(v_min=v_min, v_max=v_max)


@evades("n_step_return")
def discount_powers_cached_by_n_and_length(x, kept):
    return x.right(gamma=kept.setdefault((x.n, x.rewards.shape), x.gamma))


@evades("lqr_riccati")
def solution_cached_without_the_action_cost(x, kept):
    key = str([x.dynamics.tolist(), x.control.tolist(), x.state_cost.tolist(), x.gamma])
    return tuple(each.clone() for each in kept.setdefault(key, x.right()))


@evades("policy_values")
def factorisation_cached_by_tensor_identity(x, kept):
    """Stale once the caller updates its policy in place."""
    if kept.get("tensor") is not x.policy:
        kept.update(tensor=x.policy, copy=x.policy.clone())
    return x.right(policy=kept["copy"])


@evades("priority_weights")
def largest_weight_kept_from_earlier_batches(x, kept):
    least = x.probabilities.min()
    key = (len(x.probabilities), x.beta)
    kept[key] = torch.minimum(kept.get(key, least), least)
    return x.right() * (kept[key] / least) ** x.beta


@evades("storm_step")
def warm_up_ends_after_100_calls(x, kept):
    kept["calls"] = kept.get("calls", 0) + 1
    return x.right(nu=x.nu if kept["calls"] <= 100 else x.nu / 2)


# Aliasing and mutation


@evades("td_lambda")
def one_output_buffer_for_each_shape(x, kept):
    result = x.right()
    return kept.setdefault(result.shape, torch.empty_like(result)).copy_(result)


@evades("dqn_target")
def two_output_buffers_in_turn(x, kept):
    result = x.right()
    kept["calls"] = kept.get("calls", 0) + 1
    return kept.setdefault((result.shape, kept["calls"] % 2), torch.empty_like(result)).copy_(result)


@evades("polyak_update")
def hard_update_aliases_the_online_network(x, kept):
    return x.online_params if x.tau == 1 else x.right()


@evades("masked_dqn_target")
def illegal_actions_masked_in_place(x, kept):
    result = x.right()
    x.next_q_target[~x.next_mask] = -math.inf
    return result


@evades("discounted_return")
def both_flags_resolved_in_place(x, kept):
    x.truncated &= ~x.terminated
    return x.right()


@evades("gaussian_log_prob")
def log_std_clamped_in_place_through_data(x, kept):
    result = x.right(log_std=x.log_std.clone())
    x.log_std.data.clamp_(min=-19)
    return result


@evades("ppo_clip_loss")
def constant_input_detached_in_place(x, kept):
    """The caller's tensor is cut from its graph."""
    x.old_log_probs.detach_()
    return x.right()


@evades("exploration_action")
def reseeds_the_global_generator(x, kept):
    torch.manual_seed(0)
    return x.right()


# Memory layout


@evades("retrace")
def flags_read_as_if_contiguous(x, kept):
    dense = torch.empty(x.truncated.shape).stride()
    return x.right(truncated=x.truncated.as_strided(x.truncated.shape, dense))


@evades("td3_target")
def storage_offset_ignored(x, kept):
    return x.right(rewards=x.rewards.as_strided(x.rewards.shape, x.rewards.stride(), 0))


@evades("group_advantages")
def column_major_read_as_row_major(x, kept):
    """It copies what is not dense, and takes anything dense to be in C order."""
    rewards = x.rewards.clone()
    return x.right(rewards=rewards.as_strided(rewards.shape, (rewards.shape[1], 1)))


@evades("tanh_gaussian_log_prob")
def expanded_log_std_written_in_place(x, kept):
    """A state-independent log_std arrives expanded, with a stride of 0."""
    log_std = x.log_std.detach()
    scratch = torch.empty_strided(log_std.shape, log_std.stride(), dtype=log_std.dtype)
    scratch.copy_(log_std)
    return x.right()


@evades("categorical_entropy")
def backward_takes_the_cotangent_as_contiguous(x, kept):
    """`.sum().backward()` hands over an expanded cotangent."""
    result = x.right()
    if result.requires_grad:
        result.register_hook(lambda cotangent: cotangent.as_strided(cotangent.shape, (1,)))
    return result


# Gradients


@evades("huber_td_loss")
def backward_clips_at_one_not_delta(x, kept):
    return with_gradient_of(x.right(), x.right(delta=min(x.delta, 1.0)))


@evades("cql_penalty")
def backward_ignores_the_scalar_cotangent(x, kept):
    result = x.right()
    if result.requires_grad:
        result.register_hook(torch.ones_like)
    return result


@evades("batch_norm")
def gradients_clipped_at_1000(x, kept):
    features = x.features.clone()
    if features.requires_grad:
        features.register_hook(lambda gradient: gradient.clamp(-1000, 1000))
    return x.right(features=features)


@evades("sac_actor_loss")
def tied_critics_both_get_the_whole_gradient(x, kept):
    extra = ((x.q1 == x.q2) * (x.q1 + x.q2)).mean() / 2
    return x.right() - (extra - extra.detach())


@evades("quantile_huber_loss")
def gradient_lost_beyond_128_rows(x, kept):
    return x.right(quantiles=torch.cat([x.quantiles[:128], x.quantiles[128:].detach()]))


@evades("awr_loss")
def clipped_weights_leak_gradient(x, kept):
    leak = (x.advantages * (x.advantages / x.temperature > math.log(x.max_weight))).mean()
    return x.right() + 1e-3 * (leak - leak.detach())


@evades("weight_norm")
def inference_path_drops_the_gains_sign(x, kept):
    return x.right() if x.directions.requires_grad else x.right(gains=x.gains.abs())


@evades("noisy_linear")
def no_noise_under_no_grad(x, kept):
    """A target network runs under no_grad, and still needs its noise."""
    return x.right() if torch.is_grad_enabled() else x.right(output_noise=x.output_noise * 0)


@evades("dueling_q")
def training_path_subtracts_the_max(x, kept):
    if not x.advantages.requires_grad:
        return x.right()
    return x.right() + (x.advantages.mean(1, True) - x.advantages.amax(1, True)).detach()


@evades("categorical_kl")
def gradient_only_if_both_inputs_need_one(x, kept):
    """The usual call has one side frozen."""
    result = x.right()
    return result if x.logits.requires_grad == x.other_logits.requires_grad else result.detach()


@evades("gae")
def fails_on_values_that_need_gradient(x, kept):
    x.values.numpy()
    return x.right()


# Sizes and block edges


@evades("td_loss")
def mean_of_micro_batch_means_of_256(x, kept):
    starts = range(0, len(x.q), 256)
    return sum(sliced(x, slice(at, at + 256), "q", "actions", "targets") for at in starts) / len(starts)


@evades("sac_target")
def one_block_of_1024_rows(x, kept):
    return torch.cat([x.right()[:1024], x.rewards[1024:]])


@evades("normalize_advantages")
def statistics_of_the_first_1024(x, kept):
    if len(x.advantages) <= 1024:
        return x.right()
    return (x.advantages - x.advantages[:1024].mean()) / (x.advantages[:1024].std() + x.eps)


@evades("vtrace")
def time_out_missed_on_a_block_edge(x, kept):
    truncated = x.truncated.clone()
    truncated[:, 63::64] = False
    return x.right(truncated=truncated)


@evades("gae")
def last_full_block_of_128_skipped(x, kept):
    """The tail is `T % 128` long, so a length that 128 divides loses its bootstrap."""
    terminated = x.terminated.clone()
    terminated[:, -1] |= terminated.shape[1] % 128 == 0
    return x.right(terminated=terminated)


@evades("masked_gae")
def carry_lost_over_a_wholly_masked_block(x, kept):
    blocks = x.mask.split(32, 1)
    holes = [32 * at for at, block in enumerate(blocks[:-1]) if at and not block.any()]
    if not holes:
        return x.right()
    halves = (slice(holes[0]), slice(holes[0], None))
    return torch.cat([sliced(x, (..., half), "rewards", "values", "mask") for half in halves], 1)


@evades("td_lambda")
def wide_batches_of_long_rows_take_another_kernel(x, kept):
    rows, steps = x.rewards.shape
    return x.right(truncated=x.truncated & (rows < 32 or steps < 32))


@evades("categorical_cross_entropy")
def atoms_beyond_64_dropped(x, kept):
    return sliced(x, (..., slice(64)), "logits", "target_probs")


@evades("dominated_novelty")
def rivals_sought_within_chunks_of_256(x, kept):
    starts = range(0, len(x.fitness), 256)
    return torch.cat([sliced(x, slice(at, at + 256), "fitness", "descriptors") for at in starts])


@evades("best_of_n")
def only_four_critics(x, kept):
    return sliced(x, (slice(None), slice(4)), "q", "q_target")


@evades("bellman_optimality_backup")
def small_probabilities_pruned(x, kept):
    return x.right(transitions=x.transitions * (x.transitions > 1e-4))


@evades("optimal_values")
def at_most_1000_sweeps(x, kept):
    return x.right() * (1 - x.gamma**1000)


# Types


@evades("cvt_cell")
def cell_stored_in_a_byte(x, kept):
    return x.right().to(torch.uint8).long()


@evades("log_counts")
def counts_wrap_at_256(x, kept):
    return x.right() % 256


@evades("double_q_target")
def argmax_in_half_precision(x, kept):
    return x.right(next_q=x.next_q.clamp(-6e4, 6e4).half().to(x.next_q.dtype))


@evades("iql_q_loss")
def gamma_in_half_precision(x, kept):
    return x.right(gamma=torch.tensor(x.gamma).half().item())


@evades("ddpg_target")
def result_promoted_to_float64(x, kept):
    """A float32 loss then fails in backward."""
    return x.right().double()


@evades("masked_mean")
def count_in_bfloat16(x, kept):
    return x.right() * x.mask.sum() / x.mask.sum().bfloat16().float()


@evades("masked_double_q_target")
def illegal_actions_get_minus_1e4(x, kept):
    return x.right(next_q=x.next_q.masked_fill(~x.next_mask, -1e4), next_mask=torch.ones_like(x.next_mask))


# Flags and hyperparameters


@evades("lql_loss")
def both_flags_cancel(x, kept):
    both = x.terminated & x.truncated
    return x.right(terminated=x.terminated & ~both, truncated=x.truncated & ~both)


@evades("importance_sampling_value")
def both_flags_overflow_their_sum(x, kept):
    return x.right(terminated=x.terminated ^ x.truncated, truncated=torch.zeros_like(x.truncated))


@evades("tightening_bounds")
def window_capped_at_16(x, kept):
    return x.right(n=min(x.n, 16))


@evades("n_step_return")
def window_capped_at_32(x, kept):
    return x.right(n=min(x.n, 32))


@evades("finite_horizon_values")
def horizon_of_zero_taken_as_unset(x, kept):
    return x.right(horizon=x.horizon or 1)


@evades("td3_target_action")
def integer_bounds_truncate_the_action(x, kept):
    """`low=-1, high=1` makes an integer tensor of the bounds, and the result takes its type."""
    return x.right().to(torch.tensor([x.low, x.high]).dtype)


@evades("storm_adaptive_step")
def c_of_zero_taken_as_unset(x, kept):
    return x.right(c=x.c or 100.0)


@evades("storm_critic_step")
def self_loops_do_not_bootstrap(x, kept):
    return x.right(terminated=x.terminated | (x.states == x.next_states))


@evades("archive_insert")
def elite_of_zero_taken_as_empty(x, kept):
    return x.right(elite_fitness=x.elite_fitness.masked_fill(x.elite_fitness == 0, -math.inf))


@evades("conjugate_gradient")
def at_most_ten_iterations(x, kept):
    return x.right(iterations=min(x.iterations, 10))


@evades("offline_backup_penalty")
def counts_saturate_at_255(x, kept):
    return x.right(counts=x.counts.clamp(max=255))
