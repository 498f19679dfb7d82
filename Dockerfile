# docker build --target cpu -t oriel .
# docker build --target cuda -t oriel:cuda .
#
# A build stage installs the packages that scripts/setup.sh lists, and makes the .deb. The image
# installs that, and so gets exactly the libraries that the program needs. For CUDA, scripts/package
# installs the toolkit that scripts/cuda.sh names, and the .deb holds cuBLAS and NCCL.

ARG BASE=debian:12-slim

FROM ${BASE} AS source
WORKDIR /src
COPY scripts/setup.sh scripts/
RUN bash -c 'source scripts/setup.sh && install_packages build package'
COPY . .

FROM source AS build-cuda
# Names a toolkit in BASE, to be used instead.
ARG CUDA_HOME
RUN scripts/package --cuda

FROM source AS build-cpu
RUN scripts/package

FROM ${BASE} AS image
ENV ORIEL_HOST=0.0.0.0 ORIEL_PORT=1919 HF_HOME=/var/cache/oriel/huggingface
WORKDIR /var/cache/oriel
EXPOSE 1919
HEALTHCHECK --interval=10s --start-period=30m \
  CMD ["sh", "-c", "curl -fsS --noproxy \"*\" http://127.0.0.1:$ORIEL_PORT/health"]
ENTRYPOINT ["oriel"]
CMD ["serve"]

FROM image AS cuda
# NVIDIA's container runtime reads the first two. GKE mounts the driver at the third's folder.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
  LD_LIBRARY_PATH=/usr/local/nvidia/lib64
RUN --mount=from=build-cuda,source=/src,target=/src /src/deploy/set-up-image.sh
USER 10001:10001

FROM image AS cpu
RUN --mount=from=build-cpu,source=/src,target=/src /src/deploy/set-up-image.sh
USER 10001:10001
