"""PPO on gymnax. A whole update, rollout included, is one jitted call."""

import functools

import gymnax
import jax
import jax.numpy as jnp
import optax
from trial import Trial

trial = Trial()
settings = trial.settings
ENVS, UNROLL, MINIBATCHES = settings["envs"], settings["unroll"], settings["minibatches"]
GAMMA, LAMBDA = settings["gamma"], settings["gae_lambda"]
env, rules = gymnax.make(trial.env)
optimiser = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(settings["lr"], eps=1e-5))


def tower(layers, x):
    for matrix, bias in layers[:-1]:
        x = jnp.tanh(x @ matrix + bias)
    return x @ layers[-1][0] + layers[-1][1]


def forward(params, x):
    """Log-probabilities and the value, from one shared tower or from two."""
    out = jnp.concatenate([tower(layers, x) for layers in params], -1)
    return jax.nn.log_softmax(out[..., :-1]), out[..., -1]


def chosen(log_probs, actions):
    return (log_probs * jax.nn.one_hot(actions, log_probs.shape[-1])).sum(-1)


def step(params, world, key):
    obs, state, running = world
    acting, stepping = jax.random.split(key)
    log_probs, value = forward(params, obs)
    action = jax.random.categorical(acting, log_probs)
    keys = jax.random.split(stepping, ENVS)
    after, state, reward, *ends, _ = jax.vmap(env.step, (0, 0, 0, None))(keys, state, action, rules)
    running, done = running + reward, ends[0] | ends[1]
    # A time limit bootstraps from the value one step earlier, which costs no second pass.
    reward = reward * settings["reward_scale"] + GAMMA * value * (done & ~ends[0])
    row = (obs, action, chosen(log_probs, action), value, reward, done, running * done)
    return (after, state, running * ~done), row


def gae(later, row):
    (advantage, following), (value, reward, done) = later, row
    delta = reward + GAMMA * following * ~done - value
    advantage = delta + GAMMA * LAMBDA * advantage * ~done
    return (advantage, value), advantage


def loss(params, batch):
    obs, actions, behaviour, advantages, targets = batch
    log_probs, values = forward(params, obs)
    ratio = jnp.exp(chosen(log_probs, actions) - behaviour)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gain = jnp.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
    return (0.5 * (values - targets) ** 2 - gain - settings["entropy_cost"] * entropy).mean()


def descend(learner, batch):
    params, moments = learner
    change, moments = optimiser.update(jax.grad(loss)(params, batch), moments)
    return (optax.apply_updates(params, change), moments), None


def update(learner, world, key):
    key, rolling = jax.random.split(key)
    keys = jax.random.split(rolling, UNROLL)
    world, rows = jax.lax.scan(functools.partial(step, learner[0]), world, keys)
    obs, actions, behaviour, values, rewards, dones, returns = rows
    last = (jnp.zeros(ENVS), forward(learner[0], world[0])[1])
    _, advantages = jax.lax.scan(gae, last, (values, rewards, dones), reverse=True)
    # Minibatches are slices of time. A shuffle would cost more than the gradient.
    columns = (obs, actions, behaviour, advantages, advantages + values)
    batches = [column.reshape(MINIBATCHES, -1, *column.shape[2:]) for column in columns]
    learner, _ = jax.lax.scan(
        lambda learner, _: jax.lax.scan(descend, learner, batches),
        learner,
        length=settings["epochs"],
    )
    return (learner, world, key), dones.sum(), returns.sum()


@jax.jit
def start(key):
    key, resetting, *keys = jax.random.split(key, 5)
    obs, state = jax.vmap(env.reset, (0, None))(jax.random.split(resetting, ENVS), rules)
    outputs = (env.num_actions, 1) if settings.get("separate") else (env.num_actions + 1,)
    widths, gains = (obs.shape[1], 64, 64), (2**0.5, 2**0.5, 0.01)
    params = [
        [
            (jax.nn.initializers.orthogonal(gains[i])(keys[i], (widths[i], size)), jnp.zeros(size))
            for i, size in enumerate((*widths[1:], count))
        ]
        for count in outputs
    ]
    return (params, optimiser.init(params)), (obs, state, jnp.zeros(ENVS)), key


jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
carried, steps = start(jax.random.key(trial.seed)), 0
compiled = jax.jit(update).lower(*carried).compile()
trial.begin(ENVS)
while True:
    carried, episodes, total = compiled(*carried)
    steps += ENVS * UNROLL
    if trial.over(steps, int(episodes), float(total)):
        break
*hidden, (matrix, bias) = carried[0][0][0]
heads = matrix[:, : env.num_actions], bias[: env.num_actions]
trial.save([part for m, b in (*hidden, heads) for part in (m.T, b)])
