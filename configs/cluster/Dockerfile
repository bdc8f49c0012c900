# Quadrat on Ray, for the head and the workers. From the repository's root:
#   docker build -f configs/cluster/Dockerfile -t REGISTRY/quadrat:0.2.1 .
FROM rayproject/ray:2.61.0-py311-cpu

# git fetches skills. The Docker back end talks to the engine's socket, and needs no client.
USER 0
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/*
USER 1000

WORKDIR /home/ray/quadrat
COPY --chown=1000 pyproject.toml constraints.txt LICENSE README.md ./
COPY --chown=1000 cli cli
COPY --chown=1000 cluster cluster
COPY --chown=1000 configs configs
COPY --chown=1000 runner runner
COPY --chown=1000 sandboxes sandboxes
COPY --chown=1000 scoring scoring
RUN pip install --no-cache-dir --constraint constraints.txt .

WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0
