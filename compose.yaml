# Three nodes. Start them with
#   export LEVERET_SECRET=$(head -c 32 /dev/urandom | base64)
#   docker compose up --build --wait
# The ports are published on loopback only, as guest may log in.

x-node: &node
  build: .
  restart: unless-stopped
  secrets: [cluster]
  environment:
    LEVERET_CLUSTER_LISTEN: ":25672"
    LEVERET_CLUSTER_PEERS: n1:25672,n2:25672,n3:25672
    LEVERET_CLUSTER_SECRET_FILE: /run/secrets/cluster

services:
  n1:
    <<: *node
    hostname: n1
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["n1:/var/lib/leveret"]
  n2:
    <<: *node
    hostname: n2
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["n2:/var/lib/leveret"]
  n3:
    <<: *node
    hostname: n3
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: ["n3:/var/lib/leveret"]

volumes:
  n1:
  n2:
  n3:

secrets:
  cluster:
    environment: LEVERET_SECRET
