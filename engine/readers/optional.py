"""Optional fields, which files hold in every type and shape. One that makes no sense is absent."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

END_REASONS = (
    "unknown",
    "partial",
    "mux_change",
    "unblock_mux_change",
    "data_service_unblock_mux_change",
    "signal_positive",
    "signal_negative",
)
"""MinKNOW's numbering, for files that store the reason without its enumeration."""
OLD_END_REASONS = END_REASONS[:4] + END_REASONS[5:]
RENUMBERED_IN = {"distribution_version": (21, 6), "version": (4, 3)}
"""The release of MinKNOW that added the fifth reason, and of its core."""


def _plain(value: Any) -> str | float | None:
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else None
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return value if isinstance(value, str | int | float) else None


def text(value: Any) -> str:
    return "" if (value := _plain(value)) is None else str(value).strip("\0 \r\n")


def number(value: Any) -> float | None:
    try:
        found = float(value if isinstance(value, (int, float)) else text(value))
    except ValueError:
        return None
    return found if math.isfinite(found) else None


def count(value: Any) -> int:
    found = number(value) or 0
    return int(found) if 0 <= found < 2**63 else 0


def calibration(fields: Mapping[str, Any]) -> tuple[float, float] | None:
    offset, span, steps = (number(fields.get(key)) for key in ("offset", "range", "digitisation"))
    return (offset, span / steps) if offset is not None and span and steps else None


def numbered_end_reasons(tags: Mapping[str, str]) -> dict[int, str]:
    """As the MinKNOW that wrote these tags numbered them; today's if they name none."""
    for key, renumbered in RENUMBERED_IN.items():
        if found := re.match(r"(\d{1,4})\.(\d{1,4})", tags.get(key, "")):
            is_old = (int(found[1]), int(found[2])) < renumbered
            return dict(enumerate(OLD_END_REASONS if is_old else END_REASONS))
    return dict(enumerate(END_REASONS))


def read_fields(fields: Mapping[str, Any], end_reasons: Mapping[int, str]) -> dict[str, Any]:
    """A `Read`'s optional fields, from those of FAST5 or SLOW5, which have the same names."""
    reason = text(fields.get("end_reason"))
    if number(reason) is not None:
        reason = end_reasons.get(count(reason), "unknown")
    return {
        "calibration": calibration(fields),
        "channel": count(fields.get("channel_number")),
        "mux": count(fields.get("start_mux")),
        "read_number": count(fields.get("read_number")),
        "start_sample": count(fields.get("start_time")),
        "end_reason": reason if reason.isidentifier() else "unknown",
        "minknow_events": count(fields.get("num_minknow_events")),
        "open_pore": number(fields["open_pore_level"]) if "open_pore_level" in fields else None,
    }
