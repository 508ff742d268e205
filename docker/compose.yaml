# A team's stack. docs/operations.md says how to start it. No password has a default.
name: recsys

x-image: &image
  image: recsys:local
  pull_policy: never
  init: true

x-database: &database
  no_proxy: &inside 127.0.0.1,localhost,mlflow,prefect,s3  # Docker passes its own proxy on to containers
  PGHOST: postgres
  PGPORT: "5432"
  PGUSER: recsys
  PGPASSWORD: &database-password ${POSTGRES_PASSWORD:?set it in docker/.env}

x-keys: &keys
  AWS_ACCESS_KEY_ID: recsys
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set it in docker/.env}

x-storage: &storage
  <<: *keys
  no_proxy: *inside
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 120s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: recsys
      POSTGRES_PASSWORD: *database-password
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1, --username=recsys]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port checks credentials, so the others stay inside the container.
    command:
      - server
      - -s3
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  provision:
    <<: *image
    pull_policy: build
    build: {context: .., dockerfile: docker/Dockerfile}
    command: [python, /opt/stack/provision.py]
    environment:
      <<: [*database, *storage]
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}

  mlflow:
    <<: *image
    restart: unless-stopped
    command:
      - mlflow
      - server
      - --app-name=basic-auth
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
      - --backend-store-uri=postgresql+psycopg:///mlflow
      - --artifacts-destination=s3://recsys/mlflow
    environment:
      <<: [*database, *storage]
      MLFLOW_AUTH_CONFIG_PATH: /opt/stack/mlflow-auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: &mlflow-password ${MLFLOW_PASSWORD:?set it in docker/.env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?set it in docker/.env}
      MLFLOW_ENABLE_AI_GATEWAY: "false"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]
    depends_on:
      provision: {condition: service_completed_successfully}

  prefect:
    <<: *image
    restart: unless-stopped
    command: [prefect, server, start, --host=0.0.0.0, --port=4200]
    environment:
      <<: *database
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://recsys@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: &prefect-login admin:${PREFECT_PASSWORD:?set it in docker/.env}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200,http://localhost:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /state/ui
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
    depends_on:
      provision: {condition: service_completed_successfully}

  worker:
    <<: *image
    restart: unless-stopped
    stop_grace_period: 30s
    command: [recsys, up]
    environment:
      <<: *storage
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: *mlflow-password
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: *prefect-login
      PREFECT_RUNNER_SERVER_ENABLE: "true"
      PREFECT_RUNNER_SERVER_HOST: 127.0.0.1
      PREFECT_RUNNER_SERVER_PORT: "8080"
    volumes:
      - state:/state
      - ${RECSYS_PROJECT:?set it in docker/.env to the folder that holds recsys.toml}:/project:ro
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
    depends_on:
      mlflow: {condition: service_healthy}
      prefect: {condition: service_healthy}

volumes:
  postgres:
  s3:
  state:
