# One image for Ray's pods and for MLflow. From the repository's root:
#   docker build --file k8s/Dockerfile --tag whisper-ray:0.1.0 .
FROM python:3.11-slim-bookworm

# g++ builds DeepSpeed's CPU Adam, wget serves KubeRay's probes, and procps the pods' preStop hooks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ procps wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

# The libraries are a layer of their own. Torch's wheels bring CUDA, so a node needs only a driver.
COPY constraints.txt /src/
RUN pip install --no-cache-dir --requirement /src/constraints.txt
COPY pyproject.toml README.md LICENSE /src/
COPY whisper_ray /src/whisper_ray
RUN pip install --no-cache-dir --no-deps /src

ARG GIT_COMMIT=""
ENV GIT_COMMIT=$GIT_COMMIT \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000
WORKDIR /home/ray
