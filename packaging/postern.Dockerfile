# From the repository's root: docker build -f packaging/postern.Dockerfile -t postern .
# It writes only in /data and /tmp, so run it with --read-only.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -o /out/postern \
    -ldflags="-s -w -X github.com/postern/postern/internal/version.Version=${VERSION}" ./cmd/postern \
    && mkdir -p /out/data/work /out/data/user

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/postern /usr/local/bin/postern
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
WORKDIR /data
VOLUME /data
# An agent starts only where the sandbox works: its image needs bubblewrap, and its container user namespaces.
# See docs/sandbox.md.
ENV POSTERN_HOME=/data/home HOME=/data/user
ENTRYPOINT ["/usr/local/bin/postern"]
CMD ["acp", "--cwd", "/data/work"]
