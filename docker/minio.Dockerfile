# MinIO no longer publishes images, so this is conda-forge's build: the one that the tests run against.
ARG BASE_IMAGE=debian:bookworm-slim
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2
FROM ${MICROMAMBA_IMAGE} AS micromamba
FROM ${BASE_IMAGE}
COPY --from=micromamba /bin/micromamba /usr/local/bin/
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && micromamba create -y -q -r /tmp/mamba --always-copy -p /opt/minio -c conda-forge minio-server \
    && rm -rf /tmp/mamba /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home minio \
    && install -d -o minio /data
USER 1000
ENTRYPOINT ["/opt/minio/bin/minio"]
