import pytest
import torch

from rlspec import arithmetic as nx
from rlspec import impl, reference
from tests.refusals import refused
from tests.worked import worked


def test_storm_step():
    worked("storm_step", [[4, "-1/2"]], estimate=[[6, 0]], new_grad=[[1, 1]], old_grad=[[2, 2]], nu="1/4")


def test_storm_adaptive_step():
    # The sum goes from 7 to 26, so eta goes from 1/2 to 1/3, and a = 1/4.
    worked(
        "storm_adaptive_step",
        ([[-1.0, 0.5, 0.0]], [[6.0, 1.5, 1.0]], [26]),
        params=[[1, 1, "1/3"]],
        estimate=[[6, 0, 5]],
        new_grad=[[3, 3, 1]],
        old_grad=[[2, 2, 5]],
        sum_squares=[7],
        k=1,
        w=1,
        c=1,
    )


def test_storm_critic_step():
    # From (0,1) to state 1: the TD error is 1 + 6/2 - 2 = 2 now, and was 1 + 2/2 - 4 = -2.
    worked(
        "storm_critic_step",
        ([[[2, "9/2"], [4, "13/2"]]], [[[2, 5], [0, -3]]]),
        q=[[[1, 2], [4, 8]]],
        estimate=[[[4, 4], [0, -6]]],
        old_q=[[[0, 4], [2, 9]]],
        policy=[[[1, 0], ["1/2", "1/2"]]],
        old_policy=[[[0, 1], [1, 0]]],
        states=[0],
        actions=[1],
        rewards=[1],
        next_states=[1],
        terminated=[False],
        gamma="1/2",
        nu="1/2",
        beta="1/2",
    )


def test_storm_actor_step():
    # The advantage is 6 - 4, and the score is (-1/2, 1/2).
    tables = {"logits": [[[5, 7], [1, 1]]], "q": [[[9, 0], [2, 6]]]}
    worked("storm_actor_step", [[[5, 7], [0.5, 1.5]]], **tables, states=[1], actions=[1], eta="1/2")


def test_tabular_steps_take_any_leading_axes():
    generator = torch.Generator().manual_seed(0)
    tables = torch.rand(5, 2, 3, 4, 4, generator=generator).softmax(-1)
    s, a, to = torch.randint(4, (3, 2, 3), generator=generator)
    for function, arrays in [
        (lambda *x: impl.storm_critic_step(*x, 0.9, 0.3, 0.5)[0], (*tables, s, a, a / 2, to, to == 0)),
        (lambda *x: impl.storm_actor_step(*x, 0.5), (*tables[:2], s, a)),
    ]:
        alone = [function(*row) for row in zip(*(x.flatten(0, 1) for x in arrays), strict=True)]
        torch.testing.assert_close(function(*arrays).flatten(0, 1), torch.stack(alone))


SAMPLES = torch.randn(8, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def loss_at(x, sample):
    return (x @ sample - 1) ** 2 + x.cos() @ sample


def fresh(dtype=torch.float64):
    params = [torch.tensor(x, dtype=dtype, requires_grad=True) for x in ([0.5, -1], [0.25], [2, 0])]
    groups = [{"params": params[:2]}, {"params": params[2:], "lr": 0.2, "w": 3, "c": 40}]
    return params, impl.Storm(groups, lr=0.3, w=1, c=5)


def take_step(params, optimiser, sample):
    def closure():
        loss = loss_at(torch.cat(params).double(), sample)
        loss.backward()
        return loss

    return optimiser.step(closure)


def test_the_optimiser_follows_the_reference_in_each_group():
    params, optimiser = fresh()
    groups = [(slice(0, 3), (0.3, 1, 5)), (slice(3, 5), (0.2, 3, 40))]
    x, previous, estimate, sums = torch.cat(params).detach(), None, torch.zeros(5).double(), [0, 0]
    for sample in SAMPLES:
        new = torch.func.grad(loss_at)(x, sample)
        old = torch.zeros(5) if previous is None else torch.func.grad(loss_at)(previous, sample)
        torch.testing.assert_close(take_step(params, optimiser, sample), loss_at(x, sample))
        previous = x.clone()
        for i, (part, constants) in enumerate(groups):
            vectors = (v[None, part] for v in (x, estimate, new, old))
            found = reference.storm_adaptive_step(*vectors, [sums[i]], *constants)
            x[part], estimate[part], sums[i] = (
                torch.tensor(nx.each(float, y[0]), dtype=x.dtype) for y in found
            )
        torch.testing.assert_close(torch.cat(params), x, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_saved_optimiser_resumes_exactly(dtype, tmp_path):
    (params, optimiser), (copies, resumed) = fresh(dtype), fresh(dtype)
    for sample in SAMPLES[:3]:
        take_step(params, optimiser, sample)
    torch.save(optimiser.state_dict(), tmp_path / "storm.pt")
    resumed.load_state_dict(torch.load(tmp_path / "storm.pt"))
    for copy, param in zip(copies, params, strict=True):
        copy.data.copy_(param)
    for sample in SAMPLES[3:]:
        assert take_step(params, optimiser, sample) == take_step(copies, resumed, sample)
    assert torch.equal(torch.cat(params), torch.cat(copies))


def test_both_iterates_see_one_random_sample_and_each_step_a_new_one():
    param, drawn = torch.ones(1, requires_grad=True), []
    optimiser = impl.Storm([param])

    def closure():
        drawn.append(torch.rand(()).item())
        (param * drawn[-1]).sum().backward()

    for _ in range(3):
        optimiser.step(closure)
    assert drawn[0] != drawn[1] == drawn[2] != drawn[3] == drawn[4]


def test_a_closure_that_fails_leaves_the_parameters_alone():
    params, optimiser = fresh()
    take_step(params, optimiser, SAMPLES[0])
    before = torch.cat(params)
    with pytest.raises(ZeroDivisionError):
        optimiser.step(lambda: 1 / 0)
    assert torch.equal(torch.cat(params), before)


def test_a_parameter_without_a_gradient_stays():
    params, optimiser = fresh()
    take_step(params, optimiser, SAMPLES[0])
    before = torch.cat(params)
    optimiser.step(lambda: params[0].sum().backward())
    assert (torch.cat(params) == before).tolist() == [False, False, True, True, True]


def test_the_optimiser_names_what_is_wrong():
    params, optimiser = fresh()
    with refused("Storm.step needs a closure, ... iterates"):
        optimiser.step()
    with pytest.raises(ValueError, match="w must"):
        impl.Storm([{"params": params, "w": 0}])
    with refused("lr must ..."):
        impl.Storm(params, lr=-1)


@pytest.mark.parametrize("sparse", [True, False])
def test_sparse_and_complex_gradients_are_refused(sparse):
    param = torch.ones(1, 1, dtype=torch.float32 if sparse else torch.complex64, requires_grad=True)

    def closure():
        param.gather(0, torch.tensor([[0]]), sparse_grad=sparse).abs().sum().backward()

    with refused("Storm takes neither sparse nor complex gradients"):
        impl.Storm([param]).step(closure)


def test_the_optimisers_defaults():
    assert impl.Storm([torch.ones(1)]).defaults == {"lr": 0.1, "w": 0.1, "c": 100, "sum_squares": 0}


def test_a_parameter_that_missed_a_step_starts_afresh_and_one_new_to_the_loss_has_no_old_gradient():
    switch, late, unused = (torch.ones(1, dtype=torch.float64, requires_grad=True) for _ in range(3))
    optimiser = impl.Storm([switch, late, unused], lr=1, c=0)

    def estimate_after(loss):
        optimiser.step(lambda: loss().backward())
        return optimiser.state.get(late, {}).get("estimate")

    # With c = 0 nothing decays: the estimate gains the new gradient less the old.
    assert estimate_after(lambda: switch + 2 * late) == 2
    late.grad.zero_()
    assert estimate_after(lambda: switch + (3 * late if switch < 1 else 0)) == 2 + 3
    assert estimate_after(lambda: 1 * switch) is None
    assert estimate_after(lambda: 7 * late) == 7


def test_a_loaded_sum_of_squares_keeps_the_digits_of_float64():
    param = torch.ones(1, dtype=torch.float64, requires_grad=True)
    optimiser = impl.Storm([{"params": [param], "sum_squares": 0.1}])
    optimiser.step(lambda: param.backward())
    assert optimiser.param_groups[0]["sum_squares"].item() == 0.1 + 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_cuda_both_calls_draw_one_mask_and_a_group_may_span_devices():
    def trained(*devices):
        params, draws = [torch.ones(3, device=device, requires_grad=True) for device in devices], []
        optimiser = impl.Storm(params)

        def closure():
            draws.append(torch.rand((), device="cuda").item())
            sum(x.square().sum().cpu() for x in params).backward()

        for _ in range(3):
            optimiser.step(closure)
        return [x.detach().cpu() for x in params], draws

    params, draws = trained("cuda", "cpu")
    torch.testing.assert_close(params, trained("cpu", "cpu")[0])
    assert draws[0] != draws[1] == draws[2] != draws[3] == draws[4]
