# A GPU image. UNBUILT: this recipe has not been built or run yet.
#
#   docker build -f packaging/Dockerfile -t catcaller .
#   docker run --gpus all -v "$PWD:/data" -v catcaller-cache:/cache catcaller basecall reads -o calls

# pycuda is compiled here, which takes the CUDA headers.
FROM nvidia/cuda:13.0.0-devel-ubuntu24.04 AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-dev python3-venv zlib1g-dev
COPY . /source
RUN python3 -m venv /opt/catcaller && /opt/catcaller/bin/pip install --no-cache-dir '/source[tensorrt]'

FROM nvidia/cuda:13.0.0-runtime-ubuntu24.04
RUN apt-get update && apt-get install -y --no-install-recommends python3 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/catcaller /opt/catcaller
ENV PATH=/opt/catcaller/bin:$PATH XDG_CACHE_HOME=/cache
WORKDIR /data
ENTRYPOINT ["catcaller"]
