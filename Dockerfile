FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags=-s -o /leveret ./cmd/leveret

# Alpine's shell is for the health checks and scripts that were written for RabbitMQ's image.
FROM alpine:3
COPY --from=build /leveret /usr/local/bin/leveret
# A new volume takes its owner from the folder that it is mounted on, so RabbitMQ's and Bitnami's are made too.
RUN adduser -S -u 999 -H leveret \
 && install -d -m 700 -o leveret /var/lib/leveret \
 && install -d -m 770 -o leveret -g root /var/lib/rabbitmq /var/lib/rabbitmq/mnesia /bitnami /bitnami/rabbitmq /bitnami/rabbitmq/mnesia \
 && mkdir -p /etc/rabbitmq/conf.d \
 && for tool in rabbitmqctl rabbitmq-diagnostics rabbitmq-plugins; do ln -s leveret /usr/local/bin/$tool; done
ENV LEVERET_IMAGE=true LEVERET_PUBLIC=true RABBITMQ_CONFIG_FILE=/etc/rabbitmq
USER 999
VOLUME /var/lib/leveret
EXPOSE 5671 5672 15671 15672 15691 15692 25672
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["leveret", "ctl", "-q", "check_running"]
CMD ["leveret", "serve"]
