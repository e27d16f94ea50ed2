# Run `./dev package` first. The base needs libgcc, and a glibc no older than that of the machine which did.
ARG BASE=debian:13-slim
FROM ${BASE}

COPY target/package/shotover-proxy/bin /usr/local/bin
COPY target/package/shotover-proxy/share/doc /usr/local/share/doc

# A number, so that Kubernetes can verify runAsNonRoot and the base needs no such account.
USER 65532:65532
# An unsuitable base fails here, and not in production.
RUN ["/usr/local/bin/shotover-proxy", "--version"]

# Files mounted at /config are found without flags.
WORKDIR /
EXPOSE 9042
ENTRYPOINT ["/usr/local/bin/shotover-proxy"]
