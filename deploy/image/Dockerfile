# From the top of the checkout: docker build -f deploy/image/Dockerfile -t weir:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    tar -xzf "$(scripts/package)" -C /tmp --strip-components=1 && \
    deploy/image/assemble /tmp /image

FROM scratch
LABEL org.opencontainers.image.title="weir" \
      org.opencontainers.image.description="A Kafka sidecar proxy that filters, masks and validates records in flight with SQL" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /image/system/ /
COPY --from=build --chown=65532:65532 /image/empty/ /tmp/
COPY --from=build --chown=65532:65532 /image/empty/ /var/lib/weir/
# A number, since Kubernetes cannot tell from a name that a user is not root.
USER 65532:65532
WORKDIR /etc/weir
ENV PATH=/usr/bin \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    WEIR_ADMIN=0.0.0.0:9190 \
    WEIR_DATA_DIR=/var/lib/weir
EXPOSE 9190 19092
ENTRYPOINT ["weir"]
CMD ["run"]
