"""Every error that CATCaller raises on purpose."""


class CatcallerError(Exception):
    """The root of them all. Its message is one line, written for the user."""


class UsageError(CatcallerError):
    """Settings that are out of range or do not go together."""


class InputError(CatcallerError):
    """An input is missing, damaged, or not what the job needs."""


class ModelError(CatcallerError):
    """A model cannot be found, loaded, trained or exported."""


class DeviceError(CatcallerError):
    """A device or back end cannot run."""


class DeviceMemoryError(DeviceError):
    """A batch did not fit on a device."""


class OutputError(CatcallerError):
    """The output cannot be written, or its folder belongs to something else."""


class Cancelled(CatcallerError):
    """The work was stopped on request."""


def first_line(error: BaseException) -> str:
    """A foreign library's error, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
