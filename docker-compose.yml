# A farm on one machine. docs/operations.md says how to start it and how to add machines.
name: npu-farm

x-farm: &farm
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    FARM_DB: postgresql://farm@postgres:5432/farm
    FARM_BROKER: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD in .env}@redis:6379/0
    FARM_CONCURRENCY: ${FARM_CONCURRENCY:-1}
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}

x-service: &service
  <<: *farm
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: farm
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes: ["store:/var/lib/postgresql/data"]
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, farm]
      interval: 5s
      retries: 12

  redis:
    image: redis:7
    restart: unless-stopped
    user: redis
    # It carries only wake-ups, so it saves nothing.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set REDIS_PASSWORD in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set REDIS_PASSWORD in .env}
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      retries: 12

  migrate:
    <<: *farm
    command: [db, upgrade]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  scheduler:
    <<: *service
    command: [scheduler]
    volumes: ["${FARM_NIGHTLY:-./nightly}:/nightly:ro"]
    healthcheck:
      test: [CMD, farm, workers]  # it can reach the store
      interval: 60s
      timeout: 20s

  worker:
    <<: *service
    command: [worker, --grace, "20"]
    stop_grace_period: 40s
    healthcheck:
      test: [CMD-SHELL, 'farm workers --csv | grep -q "^$$(uname -n)-"']  # its heartbeat is current
      interval: 60s
      timeout: 20s

  web:
    <<: *farm
    # Inside its container it must listen on every address. The port is published on loopback alone.
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment:  # it needs no broker
      FARM_DB: postgresql://farm@postgres:5432/farm
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
      FARM_ALLOW_HOSTS: ${FARM_ALLOW_HOSTS:-}
    ports: ["127.0.0.1:${WEB_PORT:-8000}:8000"]
    depends_on:
      migrate: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/queue')"]
      interval: 60s
      timeout: 20s

volumes:
  store:
