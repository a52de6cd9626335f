# The build stage runs on the builder's own platform and cross-compiles. Only BuildKit names that.
FROM --platform=${BUILDPLATFORM:-linux} golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
ARG VERSION=dev
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH make build VERSION=$VERSION

# Root inside the container, because with host networking nobody else may bind
# port 53. On a higher port, run it with --user.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /src/bin/coredns /
EXPOSE 53/udp 53/tcp
ENTRYPOINT ["/coredns"]
