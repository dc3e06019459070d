# The whole farm on one Docker host. docs/deployment.md says how to start it.
name: npuforge

x-npuforge: &npuforge
  build: ..
  init: true
  restart: unless-stopped
  stop_grace_period: 40s
  volumes:
    - certs:/certs:ro

x-farm: &farm
  NPUFORGE_SCHEDULER: tls://scheduler:8786
  NPUFORGE_TLS_DIR: /certs
  NPUFORGE_STORE: s3://npuforge/blobs
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: npuforge
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET}

x-worker: &worker
  <<: *npuforge
  # The other members reach a worker at its container's own name.
  entrypoint: [sh, -c, 'exec npuforge worker --host "$$(hostname)" "$$@"', worker]
  environment: *farm
  healthcheck: {disable: true}
  depends_on:
    certs: {condition: service_completed_successfully}
    bucket: {condition: service_completed_successfully}

services:
  api:
    <<: *npuforge
    ports:
      - ${NPUFORGE_PUBLISH:-127.0.0.1:8000}:8000
    environment:
      <<: *farm
      NPUFORGE_DATABASE: postgresql://npuforge@postgres/npuforge
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
      NPUFORGE_TOKEN: ${NPUFORGE_TOKEN:-}
      NPUFORGE_ALLOWED_HOST: ${NPUFORGE_ALLOWED_HOST:-api}
    depends_on:
      certs: {condition: service_completed_successfully}
      bucket: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}

  scheduler:
    <<: *npuforge
    command: [scheduler, --host, scheduler, --tls-dir, /certs]
    healthcheck: {disable: true}
    depends_on:
      certs: {condition: service_completed_successfully}

  compilers:
    <<: *worker
    command: [--workers, "2", --devices, "0"]
    deploy: {replicas: 2}

  devices-0:
    <<: *worker
    command: [--workers, "0", --devices, "2", --server-id, "0"]

  devices-1:
    <<: *worker
    command: [--workers, "0", --devices, "2", --server-id, "1"]

  certs:
    build: ..
    entrypoint: [sh, -c, "test -e /certs/farm.key || npuforge certs /certs"]
    healthcheck: {disable: true}
    volumes:
      - certs:/certs

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: npuforge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, npuforge]
      interval: 5s
    volumes:
      - database:/var/lib/postgresql/data

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -dir=/data, -s3, -volume.max=0, -master.volumeSizeLimitMB=1024]
    environment:
      AWS_ACCESS_KEY_ID: npuforge
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET}
    volumes:
      - blobs:/data

  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint:
      - sh
      - -c
      - |
        until echo s3.bucket.list | weed shell -master=s3:9333 | grep -q npuforge; do
          echo "s3.bucket.create -name npuforge" | weed shell -master=s3:9333
          sleep 1
        done
    depends_on: [s3]

volumes:
  certs:
  database:
  blobs:
