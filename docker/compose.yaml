# MinIO, a Ray head, a worker, and the demo submitted to them. For local tests only.
#
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) MINIO_PASSWORD=$(openssl rand -hex 16)
#   docker compose -f docker/compose.yaml build
#   docker compose -f docker/compose.yaml run demo
name: kndar

x-kndar: &kndar
  image: ${KNDAR_IMAGE:-kndar-compose}
  pull_policy: never
  shm_size: 2gb
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a random token}
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: kndar
    AWS_SECRET_ACCESS_KEY: &password ${MINIO_PASSWORD:?set it to 8 characters or more}
    AWS_DEFAULT_REGION: us-east-1

services:
  minio:
    image: ${MINIO_IMAGE:-kndar-minio}
    pull_policy: missing
    build: {context: ., dockerfile: minio.Dockerfile}
    command: [server, /data]
    environment:
      MINIO_ROOT_USER: kndar
      MINIO_ROOT_PASSWORD: *password
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: [objects:/data]

  bucket:
    <<: *kndar
    depends_on: [minio]
    environment:
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_ACCESS_KEY_ID: kndar
      AWS_SECRET_ACCESS_KEY: *password
      AWS_MAX_ATTEMPTS: "8"
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('kndar', exist_ok=True)"]

  # Only this service builds the image, under a dedicated tag.
  head:
    <<: *kndar
    build: {context: .., dockerfile: docker/Dockerfile}
    command: [ray, start, --head, --block, --num-cpus=0, --dashboard-host=0.0.0.0]
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      test: [CMD, ray, health-check]
      interval: 5s
      retries: 20

  worker:
    <<: *kndar
    depends_on:
      head: {condition: service_healthy}
    command: [ray, start, --block, --address=head:6379]

  demo:
    <<: *kndar
    depends_on:
      bucket: {condition: service_completed_successfully}
      worker: {condition: service_started}
    command: [kndar, submit, --address, "http://head:8265", --config, configs/minio.yaml, --, demo, --out, "s3://kndar/demo"]

volumes:
  objects:
