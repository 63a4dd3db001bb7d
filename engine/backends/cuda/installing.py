"""Which packages fit a driver and its GPUs."""

from .driver import Driver

TURING = (7, 5)
"""CUDA 13 and TensorRT need this generation or a later one."""
VOLTA = (7, 0)
"""The oldest that PyTorch compiles for."""


def install_line(backend: str, driver: Driver) -> str:
    """A command to run in a checkout, or else why there is none."""
    if driver.cuda_version < (12, 0):
        return "none: update the driver to version 525 or later"
    oldest = min(gpu.capability for gpu in driver.gpus)
    cuda = 13 if driver.cuda_version >= (13, 0) and oldest >= TURING else 12
    if oldest < {"tensorrt": TURING, "torch": VOLTA}.get(backend, (0, 0)):
        return f"none: compute capability {oldest[0]}.{oldest[1]} is too old for it"
    if backend == "tensorrt":
        return f"pip install '.[{'tensorrt' if cuda == 13 else 'tensorrt-cu12'}]'"
    ours = f"pip install '.[cu{cuda}]'"
    if backend == "torch":
        index = f"https://download.pytorch.org/whl/{'cu130' if cuda == 13 else 'cu126'}"
        return f"{ours} && pip install --force-reinstall torch --index-url {index}"
    runtime = f"'onnxruntime-gpu[cuda,cudnn]{'>=1.27' if cuda == 13 else '>=1.21,<1.27'}'"
    older_cudnn = " 'nvidia-cudnn-cu12<9.11'" if oldest < TURING else ""
    return f"{ours} && pip uninstall -y onnxruntime && pip install {runtime}{older_cudnn}"
