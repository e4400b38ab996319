# From the repository's root:  docker build -f deploy/docker/Dockerfile -t natslock .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w" -o /out/bin/natslock ./cmd/natslock
RUN mkdir -p /out/run/natslock /out/var/lib/natslock

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/natslock /usr/bin/natslock
COPY --from=build --chown=65532:65532 /out/run/ /run/
COPY --from=build --chown=65532:65532 /out/var/ /var/
USER 65532:65532
# A container's own store would share its locks with nobody, and lose them with the container: that takes NATSLOCK_EMBEDDED=true.
ENV NATSLOCK_SOCKET=/run/natslock/natslock.sock \
    NATSLOCK_DATA_DIR=/var/lib/natslock \
    NATSLOCK_EMBEDDED=false \
    NATSLOCK_EMBEDDED_LISTEN=off
ENTRYPOINT ["/usr/bin/natslock"]
CMD ["serve"]
