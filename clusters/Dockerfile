# From the root of the checkout: docker build -f clusters/Dockerfile -t REGISTRY/textsr:0.2.0 .
# PyTorch's Linux wheel includes the CUDA libraries, so one image serves GPU and CPU nodes. They are CUDA 13's,
# so a GPU node needs NVIDIA driver 580 or later and compute capability 7.5 or higher, which excludes the V100.
FROM python:3.14-slim-bookworm

# Ray's autoscaler runs ssh and rsync in the head's container. wget is for KubeRay's probes.
RUN apt-get update \
    && apt-get install -y --no-install-recommends tesseract-ocr-eng openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/textsr
COPY pyproject.toml constraints.txt README.md ./
COPY textsr textsr
COPY search search
RUN pip install --no-cache-dir --constraint constraints.txt . boto3

# Ray's launcher selects NVIDIA's container runtime, which exposes no GPU without these variables.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

# Without this file a Ray head probes cloud metadata addresses, even with usage statistics off.
RUN echo '{}' > /root/ray_bootstrap_config.yaml
ENV RAY_worker_niceness=0 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled MLFLOW_DISABLE_TELEMETRY=true ORT_DISABLE_TELEMETRY=1
