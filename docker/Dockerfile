# Build from the repository's root. Proxy settings come through Docker's own build arguments
# (HTTP_PROXY, HTTPS_PROXY, NO_PROXY), which stay in neither the image nor its history.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS embedded
# Empty: pip's default. It shows in the image's history, so put no password in it.
ARG PIP_INDEX_URL=""
# Such as box2d,mujoco.
ARG EXTRAS=""

# openYuanrong's health checks call curl. Debian drops old versions, so it cannot be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/kernels \
    PYTHONPATH=/work/envs \
    MINARI_DATASETS_PATH=/work/runs/datasets \
    HOME=/tmp
# hadolint ignore=DL3013
RUN --mount=type=bind,target=/source,rw \
    python3 -m venv /opt/venv \
    && pip install --no-cache-dir "/source${EXTRAS:+[$EXTRAS]}"

# Any user may add to the cache: on another kind of processor, the kernels are compiled again.
RUN for task in CartPole-v1 Acrobot-v1 MountainCar-v0 MountainCarContinuous-v0 Pendulum-v1; do \
        yimpala train "$task" --steps 1 --quiet --out "/tmp/warm/$task" || exit; \
    done \
    && yimpala train CartPole-v1 --algo reinforce --no-native --steps 1 --quiet --out /tmp/warm/gym \
    && yimpala eval /tmp/warm/gym --episodes 1 \
    && rm -r /tmp/warm \
    && chmod -R a+rwX /opt/kernels \
    && useradd --uid 1000 --home-dir /tmp yimpala \
    && install -d --owner yimpala /work /work/runs /work/envs

USER 1000
WORKDIR /work
ENTRYPOINT ["yimpala"]
CMD ["train", "CartPole-v1"]


FROM embedded AS cluster
ARG PIP_INDEX_URL=""
# A folder's URL, or /source/FOLDER for wheels saved in the repository.
ARG WHEELS=https://openyuanrong.obs.cn-southwest-2.myhuaweicloud.com/release/0.10.0/openeuler/x86_64

# These wheels bring their own `yr`, which must not be installed over the SDK's.
USER 0
RUN --mount=type=bind,target=/source \
    pip uninstall --yes openyuanrong-sdk \
    && pip install --no-cache-dir \
        "$WHEELS/openyuanrong-0.10.0-py3-none-manylinux_2_34_x86_64.whl" \
        "$WHEELS/openyuanrong_runtime-0.10.0-cp311-cp311-manylinux_2_34_x86_64.whl" \
        "$WHEELS/openyuanrong_datasystem-0.10.0-cp311-cp311-manylinux_2_34_x86_64.whl" \
        "$WHEELS/openyuanrong_functionsystem-0.10.0-py3-none-manylinux_2_34_x86_64.whl"
USER 1000
