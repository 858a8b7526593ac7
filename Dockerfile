# Both must be Debian-based, with the same Python (3.11 or newer) at the same path.
ARG BUILD_IMAGE=python:3.11-slim-bookworm
ARG BASE_IMAGE=python:3.11-slim-bookworm

# sops, from the conda-forge channel. It is needed for key services and post-quantum age.
FROM ${BUILD_IMAGE} AS sops
ARG SOPS_VERSION=3.13.1
WORKDIR /build
COPY requirements-sandbox.txt sandbox/tools.py ./
RUN python3 -m venv venv \
 && venv/bin/pip install --no-cache-dir "$(grep '^py-rattler==' requirements-sandbox.txt)" \
 && folder=$(venv/bin/python -c \
      "import tools; print(tools.ensure_tools({'go-sops==${SOPS_VERSION}': ('sops',)}))") \
 && install -m 755 "${folder}/sops" sops

FROM ${BUILD_IMAGE} AS build
WORKDIR /build
COPY requirements.txt requirements-cloud.txt ./
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --no-deps --only-binary :all: \
      -r requirements.txt -r requirements-cloud.txt
COPY pyproject.toml README.md LICENSE ./
COPY sandbox/build_hook.py sandbox/
COPY reconciler reconciler
# For `reconcile --version`, since .git is not copied.
ARG COMMIT
RUN echo "${COMMIT}" > COMMIT \
 && /opt/venv/bin/pip install --no-cache-dir --no-deps . \
 && /opt/venv/bin/pip check \
 && /opt/venv/bin/pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
# libnss-wrapper lets ssh run under a uid that has no passwd entry.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      ca-certificates git gpg gpg-agent libnss-wrapper openssh-client procps tini \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && useradd --uid 65532 --user-group --no-create-home --no-log-init --home-dir /nonexistent \
      --shell /usr/sbin/nologin reconciler
COPY --from=sops /build/sops /usr/local/bin/sops
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/tmp \
    TMPDIR=/tmp \
    PYTHONDONTWRITEBYTECODE=1 \
    RECONCILE_CONFIG=/etc/secret-reconciler/reconciler.yaml
USER 65532:65532
EXPOSE 8080 9292
# tini reaps what gpg-agent and ssh leave behind. With -s it does so also when it is not PID 1.
ENTRYPOINT ["tini", "-s", "--", "reconcile"]
