ARG BASE

FROM scratch AS pause
COPY catatonit /
USER 65535
ENTRYPOINT ["/catatonit", "-P"]

FROM ${BASE} AS prometheus
COPY prometheus /usr/bin/prometheus
COPY busybox /usr/bin/wget
ENTRYPOINT ["/usr/bin/prometheus"]
