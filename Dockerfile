# The image of every Ray and MLflow pod, on CPUs and GPUs: torch's wheels bring CUDA with them.
FROM python:3.14-slim-bookworm

# pip compiles scikit-network, and Triton compiles its launchers when a kernel first runs.
# A Ray head asks cloud metadata addresses unless its home has this file.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --user-group --create-home evenvoice \
    && echo '{}' >/home/evenvoice/ray_bootstrap_config.yaml

# An empty package installs the dependencies, so that a change of code rebuilds only the small layers below.
# There is no venv: a login shell, which KubeRay may use, resets PATH.
WORKDIR /opt/evenvoice
COPY pyproject.toml constraints.txt ./
# These hold pip and the build backend to the tested versions, during the build only.
ARG PIP_CONSTRAINT=constraints.txt
ARG PIP_BUILD_CONSTRAINT=constraints.txt
RUN mkdir -p platform/evenvoice \
    && touch README.md platform/evenvoice/__init__.py \
    && pip install --no-cache-dir '.[gcs,m4a,s3,server]'
COPY platform platform
RUN pip install --no-cache-dir --no-deps --force-reinstall .

# Set here, these also reach the containers that KubeRay adds. The pods' root file system is read-only.
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled: \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    HF_HUB_DISABLE_TELEMETRY=1 \
    DISABLE_SAFETENSORS_CONVERSION=1 \
    NUMBA_CACHE_DIR=/tmp/cache/numba \
    MPLCONFIGDIR=/tmp/cache/matplotlib \
    TRITON_HOME=/tmp/cache/triton \
    CUDA_CACHE_PATH=/tmp/cache/cuda
# GKE mounts NVIDIA's driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

ARG EVENVOICE_COMMIT=unknown
ENV EVENVOICE_COMMIT=$EVENVOICE_COMMIT

USER 1000:1000
WORKDIR /home/evenvoice
CMD ["evenvoice", "--help"]
