# docker build --target cpu -t oriel .
# docker build --target cuda -t oriel:cuda .
#
# A build stage installs the packages that scripts/setup.sh lists, and makes the .deb. The image
# installs that, and so gets exactly the libraries that the program needs.

ARG CUDA=12.8.1

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build-cuda
WORKDIR /src
COPY scripts/setup.sh scripts/
RUN bash -c 'source scripts/setup.sh && install_packages build package'
COPY . .
RUN scripts/package --cuda

FROM debian:12-slim AS build-cpu
WORKDIR /src
COPY scripts/setup.sh scripts/
RUN bash -c 'source scripts/setup.sh && install_packages build package'
COPY . .
RUN scripts/package

# The two images have the same settings, written twice since a stage has only one base. This one has
# cuBLAS and NCCL.
FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04 AS cuda
RUN --mount=from=build-cuda,source=/src,target=/src /src/deploy/set-up-image.sh
ENV ORIEL_HOST=0.0.0.0 ORIEL_PORT=1919 HF_HOME=/var/cache/oriel/huggingface
USER 10001:10001
WORKDIR /var/cache/oriel
EXPOSE 1919
HEALTHCHECK --interval=10s --start-period=30m \
  CMD ["sh", "-c", "curl -fsS --noproxy \"*\" http://127.0.0.1:$ORIEL_PORT/health"]
ENTRYPOINT ["oriel"]
CMD ["serve"]

FROM debian:12-slim AS cpu
RUN --mount=from=build-cpu,source=/src,target=/src /src/deploy/set-up-image.sh
ENV ORIEL_HOST=0.0.0.0 ORIEL_PORT=1919 HF_HOME=/var/cache/oriel/huggingface
USER 10001:10001
WORKDIR /var/cache/oriel
EXPOSE 1919
HEALTHCHECK --interval=10s --start-period=30m \
  CMD ["sh", "-c", "curl -fsS --noproxy \"*\" http://127.0.0.1:$ORIEL_PORT/health"]
ENTRYPOINT ["oriel"]
CMD ["serve"]
