"""The trajectory, the bounded queue that carries it, and the replay buffer."""
