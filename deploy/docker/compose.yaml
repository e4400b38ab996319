# Three NATS servers and two sidecars. In this directory:
#   for name in SIDECAR ROUTE; do echo "${name}_PASSWORD=p$(openssl rand -hex 24)"; done > .env
#   docker compose up --build --wait
#   docker compose exec sidecar1 natslock lock orders/42 --ttl 1m
#   docker compose exec sidecar2 natslock status orders/42
# A service of yours reaches a sidecar by mounting its volume at /run/natslock, with group_add: ["65532"].
name: natslock

x-server: &server
  image: nats:2.15-alpine
  command: [--config, /etc/nats/natslock.conf]
  restart: unless-stopped

x-server-environment: &server-environment
  SIDECAR_PASSWORD: ${SIDECAR_PASSWORD:?see the top of compose.yaml}
  ROUTE_PASSWORD: ${ROUTE_PASSWORD:?see the top of compose.yaml}
  ROUTE_1: nats://route:${ROUTE_PASSWORD}@nats1:6222
  ROUTE_2: nats://route:${ROUTE_PASSWORD}@nats2:6222
  ROUTE_3: nats://route:${ROUTE_PASSWORD}@nats3:6222

x-sidecar: &sidecar
  build: { context: ../.., dockerfile: deploy/docker/Dockerfile }
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on: [nats1, nats2, nats3]
  environment:
    NATSLOCK_NATS_URL: nats://nats1:4222,nats://nats2:4222,nats://nats3:4222
    NATSLOCK_NATS_USER: sidecar
    NATSLOCK_NATS_PASSWORD: ${SIDECAR_PASSWORD}
    NATSLOCK_REPLICAS: "3"
    NATSLOCK_HTTP_LISTEN: ":9464"
    # The HTTP API and its page are off until .env has API_TOKEN. Other services then reach them at http://sidecar1:7480.
    # For a browser on this host, also give a sidecar:  ports: ["127.0.0.1:7480:7480"]
    NATSLOCK_API_LISTEN: ${API_TOKEN:+:7480}
    NATSLOCK_API_TOKEN: ${API_TOKEN:-}
    NATSLOCK_API_READ_TOKEN: ${API_READ_TOKEN:-}
  healthcheck:
    test: [CMD, natslock, status, healthcheck]
    interval: 10s
    timeout: 8s
    start_period: 30s

services:
  nats1:
    <<: *server
    environment: { <<: *server-environment, SERVER_NAME: nats1 }
    volumes: ["./nats.conf:/etc/nats/natslock.conf:ro", "nats1:/data"]
  nats2:
    <<: *server
    environment: { <<: *server-environment, SERVER_NAME: nats2 }
    volumes: ["./nats.conf:/etc/nats/natslock.conf:ro", "nats2:/data"]
  nats3:
    <<: *server
    environment: { <<: *server-environment, SERVER_NAME: nats3 }
    volumes: ["./nats.conf:/etc/nats/natslock.conf:ro", "nats3:/data"]
  sidecar1:
    <<: *sidecar
    hostname: sidecar1
    volumes: ["socket1:/run/natslock"]
  sidecar2:
    <<: *sidecar
    hostname: sidecar2
    volumes: ["socket2:/run/natslock"]

volumes:
  nats1:
  nats2:
  nats3:
  socket1:
  socket2:
