import naive
import numpy as np
import pytest

from yimpala.learner.losses import Loss
from yimpala.learner.optimiser import adam, learning_rate
from yimpala.learner.returns import Batch, Trace, vtrace
from yimpala.learner.settings import Settings
from yimpala.learner.sweep import ASSESS, DESCEND, Sweeper
from yimpala.policy.network import Model, Network
from yimpala.replay.trajectory import CUT, GOES_ON, TERMINATED

TRACE = Trace(gamma=0.9, lam=0.8, rho_clip=1.3, trace_clip=0.9, corrected=True, reward_scale=0.5)


def setting(hidden=(6, 5), activation="tanh", critic="shared", groups=(3, 2), n=450):
    rng = np.random.default_rng(1)
    stds = 0 if groups else 2
    net = Network(3, hidden, sum(groups) + stds, activation, critic, stds)
    params = rng.normal(0, 1 / np.sqrt(max(hidden, default=4)), net.size).astype("f")
    scaling = np.array([[0], [1], [np.inf]], "f").repeat(3, 1)
    batch = Batch.of(naive.random_steps(rng, n, 3, groups, stds))
    batch.bootstraps[:] = rng.normal(size=n) * (batch.ends == CUT)
    loss = Loss(np.array(groups, np.int64), net.heads, 0.6, 0.2, 0.05, 0.7)
    return net, Model(net.layers(), net.first_head, stds, params, scaling), loss, batch


@pytest.mark.parametrize("ppo", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"activation": "relu", "critic": "separate"},
        {"critic": "none", "hidden": (7,)},
        {"groups": (), "critic": "separate"},
        {"hidden": ()},
        {"hidden": (270, 260)},  # through BLAS
    ],
)
def test_gradient_matches_finite_differences(shape, ppo):
    net, model, loss, batch = setting(**shape)
    rng, rows, sweeper = np.random.default_rng(2), np.arange(len(batch.ends)), Sweeper(net, 2)
    batch.advantages[:] = rng.normal(size=len(rows))  # used as they are where there is no critic
    if ppo:
        sweeper.run(model, TRACE, loss, batch, rows, ASSESS)
        batch.reference[:] += rng.normal(0, 0.3, len(rows))
        grad = sweeper.run(model, TRACE, loss, batch, rng.permutation(rows), DESCEND)
    else:
        grad = sweeper.run(model, TRACE, loss, batch, rows, ASSESS | DESCEND)
    sweeper.close()

    weight = batch.rhos * batch.advantages * ((batch.advantages > 0) | (batch.rhos >= 0.6))

    def objective(params):
        log_prob, entropy = naive.log_prob_and_entropy(
            net, loss.groups, params, batch.obs, batch.actions
        )
        ratio = np.exp(log_prob - batch.reference)
        clipped = np.minimum(ratio * weight, ratio.clip(0.8, 1.2) * weight)
        total = -(clipped if ppo else weight * log_prob) - 0.05 * entropy
        if net.critic != "none":
            total += 0.7 * 0.5 * (naive.outputs(net, params, batch.obs)[:, -1] - batch.targets) ** 2
        return total.sum()

    for index in [*rng.permutation(net.size)[:60], net.size - 1]:
        step = 1e-7 * (np.arange(net.size) == index)
        slope = (objective(model.params + step) - objective(model.params - step)) / 2e-7
        assert grad[index] == pytest.approx(slope, rel=2e-3, abs=2e-3)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-5), ("bfloat16", 5e-2)])
@pytest.mark.parametrize(
    "shape", [{}, {"activation": "relu", "critic": "separate", "groups": ()}, {"critic": "none"}]
)
def test_pytorch_gives_the_kernels_gradient(shape, precision, error, device, monkeypatch):
    if not pytest.importorskip("torch").cuda.is_available() and device == "cuda":
        pytest.skip("needs a GPU")
    from yimpala.learner import torch_sweep

    monkeypatch.setitem(torch_sweep._CHUNK, device, 3000)  # several, with stretches across them
    grads = []
    for kind, place in ((Sweeper, ()), (torch_sweep.TorchSweeper, (device, precision))):
        net, model, loss, batch = setting(**shape)
        model.scaling[:] = [[0.1], [0.7], [1.5]]
        batch.advantages[:] = batch.rewards
        sweeper, loss = kind(net, 2, *place), loss._replace(rho_floor=0.0)
        grads.append(sweeper.run(model, TRACE, loss, batch, np.arange(450), ASSESS | DESCEND))
        sweeper.close()
    assert np.linalg.norm(grads[0] - grads[1]) < error * np.linalg.norm(grads[0])


def test_vtrace_matches_the_papers_sum_across_tiles_and_shards():
    net, model, loss, batch = setting(hidden=(270, 260), n=2000)
    assert {GOES_ON, TERMINATED, CUT} == set(batch.ends)
    sweeper = Sweeper(net, 2)
    sweeper.run(model, TRACE, loss, batch, np.arange(2000), ASSESS)
    sweeper.close()

    log_prob, _ = naive.log_prob_and_entropy(net, (3, 2), model.params, batch.obs, batch.actions)
    ratios, values = np.exp(log_prob - batch.behaviour), naive.outputs(net, model.params, batch.obs)
    assert ratios.min() < TRACE.trace_clip < TRACE.rho_clip < ratios.max()
    targets, advantages = naive.vtrace(
        TRACE, ratios, batch.rewards, values[:, -1], batch.ends, batch.bootstraps
    )
    np.testing.assert_allclose(batch.targets, targets, atol=1e-4)
    np.testing.assert_allclose(batch.advantages, advantages, atol=1e-4)
    np.testing.assert_allclose(batch.rhos, ratios.clip(max=1.3), atol=1e-4)


def test_without_a_critic_the_scan_gives_monte_carlo_returns():
    batch = Batch.of(naive.random_steps(np.random.default_rng(0), 5))
    batch.rewards[:], batch.ends[:] = [1, 2, 4, 8, 16], [GOES_ON, GOES_ON, TERMINATED, GOES_ON, CUT]
    vtrace(Trace(0.5, 1.0, 1.0, 1.0, False, 1.0), batch, 0, 5)
    assert batch.advantages.tolist() == [3, 4, 4, 16, 16]


def test_the_gradient_does_not_depend_on_the_number_of_threads():
    net, model, loss, batch = setting(hidden=(64, 64), n=20_000)
    grads = []
    for threads in (1, 5):
        sweeper = Sweeper(net, threads)
        grads.append(sweeper.run(model, TRACE, loss, batch, np.arange(20_000), ASSESS | DESCEND))
        sweeper.close()
    np.testing.assert_array_equal(*grads)


def test_adam_matches_the_paper():
    rng = np.random.default_rng(0)
    params, moments = np.zeros(50, "f"), np.zeros((2, 50), "f")
    expected = mean = power = 0
    for step in range(1, 20):
        grad = rng.normal(0, 0.05 * step, 50).astype("f")
        norm = adam(params, moments, grad, 4, step, 0.01, 0.8, 1.0)
        assert norm == pytest.approx(np.linalg.norm(grad / 4))
        g = grad / 4 * min(1, 1 / norm)
        mean, power = 0.8 * mean + 0.2 * g, 0.999 * power + 0.001 * g * g
        expected -= 0.01 * mean / (1 - 0.8**step) / (np.sqrt(power / (1 - 0.999**step)) + 1e-5)
    np.testing.assert_allclose(params, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("constant", [1, 1, 1]), ("linear", [1, 0.775, 0.1]), ("cosine", [1, 0.868, 0.1])],
)
def test_schedules(schedule, rates):
    settings = Settings(lr=1, lr_schedule=schedule, lr_horizon=100, lr_floor=0.1)
    assert [learning_rate(settings, n) for n in (0, 25, 900)] == pytest.approx(rates, abs=1e-3)
