from yimpala.learner.server import ParameterServer


def serving(versions, history=3):
    server = ParameterServer(history)
    for version in range(versions):
        server.publish(version, f"v{version}".encode())
    return server


def test_an_actor_that_is_up_to_date_is_sent_nothing():
    server = serving(2)
    assert (server.pull(0).version, server.pull(0).weights) == (1, b"v1")
    assert (server.pull(1).version, server.pull(1).weights) == (1, None)


def test_a_version_cannot_change():
    server = serving(2)
    server.publish(1, b"other")
    assert server.pull(-1).weights == b"v1"


def test_history_is_bounded_and_serves_lags_and_gates():
    server = serving(10)
    assert server.pull(-1, lag=1).weights == b"v8"
    assert server.pull(-1, gate=8).weights == b"v8"
    assert server.pull(-1, lag=9).weights == b"v7"
    assert server.pull(-1, gate=10).version is None
