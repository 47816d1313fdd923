# Build this in the unpacked archive, which `make dist` also leaves in dist/:
#
#   docker build -f deploy/kubernetes/Dockerfile --build-arg BASE=YOUR_TRAINING_IMAGE -t callboard .
#
# BASE needs Python 3.10 or later with pip, and a glibc as new as that of the machine that built the archive.
# The default is enough for heads, the built-in actors and plain Python actors.
ARG BASE=python:3.12-slim-bookworm
FROM ${BASE}

USER 0
COPY bin/ /usr/local/bin/
COPY python/ /tmp/wheels/
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir /tmp/wheels/*.whl && rm -r /tmp/wheels

# "utility" brings in NVML. The user has no entry in /etc/passwd, so libraries find its name and home here.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility USER=callboard HOME=/var/lib/callboard
RUN install -d -o 10001 -g 10001 /var/lib/callboard
USER 10001:10001
WORKDIR /var/lib/callboard
CMD ["callboard-head", "--help"]
