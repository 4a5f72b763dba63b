# The daemon and its commands, without torch. NVIDIA's container runtime brings the driver's library.
FROM python:3.12-slim AS build
COPY . /build
RUN python -m venv --without-pip /opt/stepwatch \
    && python -m pip --python /opt/stepwatch/bin/python install --no-cache-dir /build

FROM python:3.12-slim
COPY --from=build /opt/stepwatch /opt/stepwatch
RUN mkdir -p /run/stepwatch /var/lib/stepwatch && chmod 700 /var/lib/stepwatch
ENV PATH=/opt/stepwatch/bin:$PATH \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=utility \
    STEPWATCH_LISTEN=:10147 \
    STEPWATCH_SOCKET=/run/stepwatch/stepwatch.sock \
    STEPWATCH_STATE_DIR=/var/lib/stepwatch
# It runs as root, which owns the kubelet's socket and the host's folders, and needs no capability.
EXPOSE 10147
ENTRYPOINT ["stepwatch"]
CMD ["serve"]
