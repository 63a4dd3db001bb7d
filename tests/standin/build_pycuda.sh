#!/usr/bin/env bash
# build_pycuda.sh FOLDER: makes a wheel of pycuda there, on a machine with CUDA's headers but no
# driver. It is unoptimised, which shortens the build, so it is for the tests only.
set -euo pipefail
mkdir -p "$1" && cd "$1"
python3 -m pip download -q --no-deps --no-binary pycuda pycuda==2026.1
tar xf pycuda-2026.1.tar.gz && cd pycuda-2026.1
gcc -shared -Wl,-soname,libcuda.so.1 -x c /dev/null -o libcuda.so
cat > siteconf.py <<END
CUDA_ROOT = "${CUDA_HOME:-/usr/local/cuda}"
CUDA_ENABLE_CURAND = False
CUDADRV_LIB_DIR = ["$PWD"]
CXXFLAGS = ["-O0", "-g0", "-w"]
LDFLAGS = ["-L$PWD", "-Wl,--no-as-needed,-lcuda"]
END
python3 -m pip wheel -q --no-deps -w .. .
