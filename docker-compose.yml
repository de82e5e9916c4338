name: vsensor

x-tokens: &tokens # Empty ones are generated at the first start, and kept in the tokens volume.
  VSENSOR_WRITE_TOKEN: ${VSENSOR_WRITE_TOKEN:-}
  VSENSOR_READ_TOKEN: ${VSENSOR_READ_TOKEN:-}

services:
  vsensor:
    build: .
    entrypoint:
      - sh
      - -ec
      - VSENSOR_REDIS="redis://:$$(cat /redis-secret/password)@redis:6379" exec vsensor "$$@"
      - sh
    command: [serve]
    environment:
      <<: *tokens
      VSENSOR_MODELS: /models
      VSENSOR_WORKERS: # These have the values that the shell or .env gives them, if any.
      VSENSOR_RETENTION:
      VSENSOR_RETENTION_MB:
      VSENSOR_ARCHIVE_DAYS:
      VSENSOR_ARCHIVE_GB:
      VSENSOR_MIN_FREE_MB:
      VSENSOR_CORS_ORIGINS:
      VSENSOR_MAX_STREAMS:
      VSENSOR_MAX_CONNECTIONS:
    ports:
      - 127.0.0.1:${VSENSOR_PORT:-8000}:8000
    volumes:
      - ${VSENSOR_MODELS:-./models}:/models:ro
      - data:/data
      - tokens:/tokens
      - redis-secret:/redis-secret:ro
    networks: [default, store]
    depends_on:
      redis:
        condition: service_healthy
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz', timeout=4)"]
      interval: 5s
      timeout: 5s
      start_period: 30s
    restart: unless-stopped

  redis:
    image: docker.io/library/redis:7.4-alpine
    # A Linux host reaches every container, so Redis needs a password. It is generated at the first start, and given
    # on standard input, since the host's users can read a command line.
    entrypoint:
      - sh
      - -ec
      - |
        secret=/redis-secret/password
        [ -s $$secret ] || (umask 077; od -An -N32 -tx1 /dev/urandom | tr -d ' \n' > $$secret)
        chown 10001 $$secret
        exec docker-entrypoint.sh "$$@" - <<END
        requirepass $$(cat $$secret)
        END
      - sh
    command: [
      redis-server, --appendonly, "yes", --appendfsync, always, --save, "", --rdbcompression, "no",
      --maxmemory, "${VSENSOR_REDIS_MEMORY:-2gb}",
    ]
    volumes:
      - redis:/data
      - redis-secret:/redis-secret
    networks: [store]
    healthcheck:
      # While it loads its files, Redis answers with an error and redis-cli still exits with 0.
      test: [CMD-SHELL, REDISCLI_AUTH=$$(cat /redis-secret/password) redis-cli ping | grep -q PONG]
      interval: 2s
      timeout: 2s
      start_period: 5m
    restart: unless-stopped

  demo:
    profiles: [demo]
    build: .
    command: [demo, --url, "http://vsensor:8000"]
    environment: *tokens
    volumes:
      - tokens:/tokens:ro
    depends_on:
      vsensor:
        condition: service_healthy
    restart: on-failure

  grafana:
    profiles: [grafana]
    image: docker.io/grafana/grafana:12.3.0
    user: "10001:0" # The owner of the tokens, in the group that owns Grafana's folders.
    entrypoint:
      - sh
      - -ec
      - |
        export VSENSOR_READ_TOKEN="$${VSENSOR_READ_TOKEN:-$$(cat /tokens/read)}"
        secret=/var/lib/grafana/admin-password
        if [ ! -s $$secret ]; then
          (umask 077; od -An -N16 -tx1 /dev/urandom | tr -d ' \n' > $$secret.new)
          # Grafana reads the variable below only when it makes its database.
          if [ -e /var/lib/grafana/grafana.db ]; then
            grafana cli --homepath "$$GF_PATHS_HOME" --configOverrides cfg:default.paths.data=/var/lib/grafana \
              admin reset-admin-password --password-from-stdin < $$secret.new
          fi
          mv $$secret.new $$secret
        fi
        GF_SECURITY_ADMIN_PASSWORD="$$(cat $$secret)" exec /run.sh
    environment:
      VSENSOR_READ_TOKEN: ${VSENSOR_READ_TOKEN:-}
      GF_PLUGINS_PREINSTALL_SYNC: yesoreyeram-infinity-datasource
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/vsensor.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports:
      - 127.0.0.1:${VSENSOR_GRAFANA_PORT:-3000}:3000
    volumes:
      - ./deploy/grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana
      - tokens:/tokens:ro
    depends_on:
      vsensor:
        condition: service_healthy
    restart: unless-stopped

networks:
  store:
    internal: true

volumes:
  data:
  grafana:
  redis:
  redis-secret:
  tokens:
