# docker build -f docker/Dockerfile -t kndar .
#
# The base is any Debian or Ubuntu whose python3 is 3.14, with venv and headers. It needs no CUDA:
# torch brings CUDA 13, which needs NVIDIA's driver 580 and a Turing or newer GPU.
ARG BASE_IMAGE=python:3.14-slim
FROM ${BASE_IMAGE}

# KubeRay starts Ray through bash, and probes it with wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/kndar/venv \
    && useradd --uid 1000 --create-home kndar \
    && echo 'PATH=/opt/kndar/venv/bin:$PATH' > /etc/profile.d/kndar.sh
# GKE mounts the driver under /usr/local/nvidia.
ENV PATH=/opt/kndar/venv/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    XDG_CACHE_HOME=/opt/kndar/cache \
    NUMBA_CACHE_DIR=/tmp/numba \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,video \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0
WORKDIR /opt/kndar

# PRESET=accurate adds the image model, and EXTRAS lists the companions to install.
ARG PRESET=
ARG EXTRAS=
# An index or a directory with a CPU-only torch gives an image that is several GB smaller and cannot use GPUs.
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
COPY pyproject.toml constraints.txt docker/requirements.py ./
# hmmlearn, which the gestures extra requires, has no wheel for this Python version.
RUN compiler=$(case $EXTRAS in *gestures*) echo g++;; esac) \
    && apt-get update && apt-get install -y --no-install-recommends $compiler \
    && python requirements.py $EXTRAS > requirements.txt \
    && pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt \
    && apt-get purge -y --auto-remove $compiler && rm -rf /var/lib/apt/lists/*

COPY README.md ./
COPY kndar kndar
COPY jobs jobs
COPY configs configs
# `weights fetch` may create Numba's cache directory as root, after which user 1000 could import no compiled module.
RUN pip install --no-cache-dir --no-deps . \
    && rm -r kndar build *.egg-info \
    && kndar weights fetch --starter ${PRESET:+--config $PRESET} $(case $EXTRAS in *gaze*) echo --gaze;; esac) \
    && rm -rf $NUMBA_CACHE_DIR \
    && chmod -R a+rX /opt/kndar/cache

USER 1000
CMD ["kndar", "demo", "--out", "/home/kndar/demo"]
