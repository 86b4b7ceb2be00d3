# A cluster on one Docker host. Untested: only its syntax has been checked. See docs/cluster.md.
# Put POSTGRES_PASSWORD (letters and digits), AGL_TOKEN and your model's settings in .env.
name: agl

x-settings: &settings
  AGL_DATABASE_URL: postgresql://agl:${POSTGRES_PASSWORD:?set it in .env}@postgres/agl
  AGL_TEMPORAL_ADDRESS: temporal:7233

x-host: &host
  build: .
  init: true
  env_file: .env
  environment: *settings
  volumes:
    - home:/data
    - cache:/home/agl/.cache
  depends_on:
    postgres: {condition: service_healthy}
    temporal: {condition: service_healthy}
  stop_grace_period: 40s  # running turns get 30 s to end
  restart: unless-stopped

services:
  server:
    <<: *host
    command: [serve]
    environment:
      <<: *settings
      AGL_TOKEN: ${AGL_TOKEN:?set it in .env}
      AGL_CLUSTER_SLOTS: "0"
    ports: ["127.0.0.1:8420:8420"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8420/healthz')"]
      interval: 10s

  worker:
    <<: *host
    command: [worker]
    deploy: {replicas: 2}

  postgres:
    image: pgvector/pgvector:pg18
    environment:
      POSTGRES_USER: agl
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, agl]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # The development server, with its state in memory: agl rebuilds that state from PostgreSQL.
  # In production, point AGL_TEMPORAL_ADDRESS at a real Temporal service.
  temporal:
    image: temporalio/temporal:latest
    command: [server, start-dev, --headless, --ip, 0.0.0.0]
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  home:
  cache:
  postgres:
