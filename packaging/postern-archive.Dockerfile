# From the repository's root: docker build -f packaging/postern-archive.Dockerfile -t postern-archive .
# It writes only in /data and /tmp, so run it with --read-only.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/postern-archive -ldflags="-s -w" ./cmd/postern-archive \
    && mkdir /out/data

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/postern-archive /usr/local/bin/postern-archive
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
WORKDIR /data
VOLUME /data
# Listening beyond loopback needs MCP_AUTH_TOKEN or MCP_TOKENS_FILE.
ENV ARCHIVE_DIR=/data MCP_TRANSPORT=http MCP_HOST=0.0.0.0
EXPOSE 3000
ENTRYPOINT ["/usr/local/bin/postern-archive"]
CMD ["mcp"]
