# See docs/reference/clusters.md. No port is published: the nodes meet on a network of their own.
name: yimpala

x-build: &build
  context: ..
  dockerfile: docker/Dockerfile
  # Each is passed on only if it is set in the shell.
  args: [BASE_IMAGE, PIP_INDEX_URL, EXTRAS, WHEELS, HTTP_PROXY, HTTPS_PROXY, NO_PROXY]

x-common: &common
  platform: linux/amd64
  init: true
  volumes:
    - ${RUNS:-./runs}:/work/runs
    - ${ENVS:-./envs}:/work/envs:ro

x-node: &node
  <<: *common
  profiles: [cluster]
  build: {<<: *build, target: cluster}
  networks: [nodes]
  shm_size: 2gb
  healthcheck:
    test: [CMD, yr, health]
    interval: 10s
    timeout: 20s
    start_period: 2m

services:
  train:
    <<: *common
    build: {<<: *build, target: embedded}
    network_mode: none

  master:
    <<: *node
    entrypoint: yr start --master --port-policy FIX --block true -s values.shared_memory_num=1024
    networks:
      nodes: {ipv4_address: 172.30.77.2}

  worker:
    <<: *node
    entrypoint: >-
      yr start --master_address http://172.30.77.2:22770 --block true
      -s values.shared_memory_num=1024
    scale: ${WORKERS:-2}
    depends_on:
      master: {condition: service_healthy}

  # A driver must be on a node. This one offers one millicore, so that no actor lands on it.
  driver:
    <<: *node
    entrypoint:
      - sh
      - -c
      - >-
        yr start --master_address http://172.30.77.2:22770 -s values.cpu_num=1
        -s values.shared_memory_num=1024 >&2 && exec yimpala "$$@"
      - yimpala
    command: train CartPole-v1 --engine cluster
    depends_on:
      worker: {condition: service_healthy}

networks:
  nodes:
    # `yr start` needs a default route, which an internal network lacks. Without address
    # translation, no answer from beyond the host finds its way back.
    driver_opts:
      com.docker.network.bridge.enable_ip_masquerade: "false"
    ipam:
      config:
        - {subnet: 172.30.77.0/24, ip_range: 172.30.77.128/25}
