// Gymnasium's Pendulum-v1, for rl-tools. Its package fixes the names of this file and of
// ENVIRONMENT_FACTORY. An action in [-1, 1] is scaled to the torque's bounds.
#include <algorithm>
#include <cmath>
#include <rl_tools/rl/environments/operations_generic.h>

struct Pendulum {
    using T = float;
    using TI = size_t;
    struct Parameters {};
    struct State {
        static constexpr TI DIM = 2;
        T angle, speed;
    };
    struct Observation {
        static constexpr TI DIM = 3;
    };
    using ObservationPrivileged = Observation;
    static constexpr TI N_AGENTS = 1, ACTION_DIM = 1, EPISODE_STEP_LIMIT = 200;
    static constexpr T PI = M_PI, DT = 0.05f, GRAVITY = 10, MAX_SPEED = 8, MAX_TORQUE = 2;

    static T torque(T action) { return MAX_TORQUE * std::clamp(action, -1.f, 1.f); }
};

template <typename, typename>
using ENVIRONMENT_FACTORY = Pendulum;

namespace rl_tools {

template <typename Device>
void malloc(Device&, const Pendulum&) {}

template <typename Device>
void free(Device&, const Pendulum&) {}

template <typename Device>
void init(Device&, const Pendulum&) {}

template <typename Device>
void initial_parameters(Device&, const Pendulum&, Pendulum::Parameters&) {}

template <typename Device, typename Rng>
void sample_initial_parameters(Device&, const Pendulum&, Pendulum::Parameters&, Rng&) {}

template <typename Device>
void initial_state(Device&, const Pendulum&, Pendulum::Parameters&, Pendulum::State& state) {
    state = {Pendulum::PI, 0};
}

template <typename Device, typename Rng>
void sample_initial_state(Device& device, const Pendulum&, Pendulum::Parameters&,
                          Pendulum::State& state, Rng& rng) {
    state.angle = random::uniform_real_distribution(device.random, -Pendulum::PI, Pendulum::PI, rng);
    state.speed = random::uniform_real_distribution(device.random, -1.f, 1.f, rng);
}

template <typename Device, typename Action, typename Rng>
float step(Device&, const Pendulum&, Pendulum::Parameters&, const Pendulum::State& state,
           const Action& action, Pendulum::State& next, Rng&) {
    float torque = Pendulum::torque(get(action, 0, 0));
    float acceleration = 1.5f * Pendulum::GRAVITY * std::sin(state.angle) + 3 * torque;
    float speed = state.speed + acceleration * Pendulum::DT;
    next.speed = std::clamp(speed, -Pendulum::MAX_SPEED, Pendulum::MAX_SPEED);
    next.angle = state.angle + next.speed * Pendulum::DT;
    return Pendulum::DT;
}

template <typename Device, typename Action, typename Rng>
float reward(Device&, const Pendulum&, Pendulum::Parameters&, const Pendulum::State& state,
             const Action& action, const Pendulum::State&, Rng&) {
    float torque = Pendulum::torque(get(action, 0, 0)), turn = 2 * Pendulum::PI;
    float angle = state.angle - turn * std::round(state.angle / turn);
    return -(angle * angle + 0.1f * state.speed * state.speed + 0.001f * torque * torque);
}

template <typename Device, typename Row, typename Rng>
void observe(Device&, const Pendulum&, const Pendulum::Parameters&, const Pendulum::State& state,
             const Pendulum::Observation&, Row& observation, Rng&) {
    set(observation, 0, 0, std::cos(state.angle));
    set(observation, 0, 1, std::sin(state.angle));
    set(observation, 0, 2, state.speed);
}

template <typename Device, typename Rng>
bool terminated(Device&, const Pendulum&, Pendulum::Parameters&, const Pendulum::State&, Rng&) {
    return false;
}

}  // namespace rl_tools
