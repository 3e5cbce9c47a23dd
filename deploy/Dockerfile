# Every image, chosen with --target: replay, controller, learner, learner-cuda, actor, actor-grf or actor-smac.
# Build from the repository's root, as `make images` does.

# A Debian with Python 3.14, and its headers, in /usr/local.
ARG BASE=python:3.14-slim-bookworm

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /tmp --no-create-home foxfleet \
    && python3 -m venv /opt/foxfleet
# Pods have a read-only root, so library caches go under /tmp.
ENV PATH=/opt/foxfleet/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin \
    HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1 \
    OPENBLAS_NUM_THREADS=1 GRPC_VERBOSITY=ERROR GRPC_ENABLE_FORK_SUPPORT=0
# tini reaps the simulator processes that an actor starts.
ENTRYPOINT ["tini", "--", "foxfleet"]

# ---- Stages built from the source ----

FROM python AS lists
WORKDIR /source
COPY pyproject.toml deploy/requirements.py ./
COPY constraints.txt /lists/
RUN python requirements.py /lists

FROM python AS package
COPY . /source
RUN pip install --no-deps --prefix /package /source

# ---- Dependencies, in shared layers that source changes do not invalidate ----

FROM python AS light
COPY --from=lists /lists /lists
RUN pip install -c /lists/constraints.txt -r /lists/light.txt

FROM light AS cpu
# torch's default wheel includes gigabytes of CUDA. Leave this empty if pip's configuration already selects a CPU wheel.
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install -c /lists/constraints.txt --no-deps ${TORCH_CPU_INDEX:+--index-url "$TORCH_CPU_INDEX"} torch \
    && pip install -c /lists/constraints.txt -r /lists/all.txt

# ---- Images ----

FROM light AS replay
COPY --from=package /package /opt/foxfleet
USER 10001

FROM light AS controller
RUN pip install -c /lists/constraints.txt -r /lists/cluster.txt
COPY --from=package /package /opt/foxfleet
USER 10001

FROM cpu AS learner
COPY --from=package /package /opt/foxfleet
USER 10001

# torch's wheels include CUDA's libraries, and the node supplies the driver. Triton needs a C compiler.
FROM light AS learner-cuda
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
RUN pip install -c /lists/constraints.txt -r /lists/all.txt
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=package /package /opt/foxfleet
USER 10001

FROM cpu AS actor
RUN pip install -c /lists/constraints.txt -r /lists/smax.txt -r /lists/pettingzoo.txt
COPY --from=package /package /opt/foxfleet
USER 10001

FROM cpu AS football-engine
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ make libboost-filesystem-dev \
        libsdl2-dev libsdl2-ttf-dev libsdl2-gfx-dev
COPY --from=package /package /opt/foxfleet
# Record the Debian packages that provide the engine's shared libraries; actor-grf installs only those.
RUN FOXFLEET_CACHE=/opt/games foxfleet install grf \
    && find /opt/games -name '*.so' -exec objdump -p {} + > /tmp/headers \
    && sed -n 's|^ *NEEDED *|*/|p' /tmp/headers > /tmp/libraries \
    && xargs -a /tmp/libraries dpkg-query --search > /tmp/owners \
    && cut -d: -f1 /tmp/owners > /opt/games/packages.txt

FROM cpu AS actor-grf
COPY --from=football-engine /opt/games /opt/games
RUN apt-get update \
    && xargs -a /opt/games/packages.txt apt-get install -y --no-install-recommends \
    && rm -rf /var/lib/apt/lists/*
# Huge pages save TLB misses across the simulators' heaps.
ENV FOXFLEET_CACHE=/opt/games GLIBC_TUNABLES=glibc.malloc.hugetlb=1
COPY --from=package /package /opt/foxfleet
USER 10001

# The game is 4 GB, so it is in a layer that source changes do not invalidate.
FROM python AS starcraft
# `yes` accepts Blizzard's AI and Machine Learning License, as does using the archive's password.
ARG ACCEPT_STARCRAFT_LICENCE=no
ARG STARCRAFT_URL=https://blzdistsc2-a.akamaihd.net/Linux/SC2.4.10.zip
RUN if [ "$ACCEPT_STARCRAFT_LICENCE" != yes ]; then \
        echo "Read https://blzdistsc2-a.akamaihd.net/AI_AND_MACHINE_LEARNING_LICENSE.html," \
            "then pass --build-arg ACCEPT_STARCRAFT_LICENCE=yes" >&2; exit 1; \
    fi \
    && apt-get update \
    && apt-get install -y --no-install-recommends curl unzip \
    && curl --fail --location --output /tmp/game.zip "$STARCRAFT_URL" \
    && unzip -q -P iagreetotheeula /tmp/game.zip -d /opt \
    && rm /tmp/game.zip \
    && chmod 755 /opt/StarCraftII/Versions/Base*/SC2_x64 \
    && chmod -R a+rX /opt/StarCraftII

FROM cpu AS actor-smac
ENV SC2PATH=/opt/StarCraftII
COPY --from=starcraft /opt/StarCraftII /opt/StarCraftII
COPY --from=package /package /opt/foxfleet
# Installs the client and the maps. The stage above has required the licence.
RUN foxfleet install smac --accept-licence
USER 10001
