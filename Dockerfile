FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/bin/weir ./cmd/weir \
 && ln -s weir /out/bin/ratelimit \
 && mkdir -p /out/var/lib /state

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /
COPY --from=build --chown=65532:65532 /state /var/lib/weir
COPY LICENSE /usr/share/doc/weir/copyright
USER 65532:65532
ENV PATH=/bin XDG_STATE_HOME=/var/lib WEIR_LISTEN=:8080
# The only place that Weir writes to, so the root can be read-only.
VOLUME /var/lib/weir
EXPOSE 8080
# No ENTRYPOINT: deployments of envoyproxy/ratelimit give /bin/ratelimit as the command.
CMD ["weir", "serve"]
