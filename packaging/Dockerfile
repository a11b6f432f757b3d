# From the Debian package, on a base no older than the system that built it:
#   scripts/package && docker build -t outrigger:0.1.0 -f packaging/Dockerfile target/package
#   docker run -v outrigger:/var/lib/outrigger -v ./indexes.sql:/etc/outrigger/indexes.sql:ro \
#       --network host -e OUTRIGGER_SOURCE -e OUTRIGGER_PASSWORD outrigger:0.1.0
FROM debian:stable-slim
COPY outrigger_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/outrigger_*.deb \
    && rm -rf /tmp/*.deb /var/lib/apt/lists/* \
    && chmod 0644 /etc/outrigger/outrigger.toml
ENV OUTRIGGER_CONFIG=/etc/outrigger/outrigger.toml
WORKDIR /var/lib/outrigger
USER outrigger
ENTRYPOINT ["outrigger"]
CMD ["run"]
