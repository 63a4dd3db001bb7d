"""The model card."""

from ..engine.models.description import SIGNAL_MODEL, Model
from ..engine.models.qualities import Calibration


def model_card(model: Model, parameters: int, identities: dict[str, float]) -> str:
    training, network = model.training, model.network
    shape = f"{len(network['kernels'])} blocks of width {network['width']}, stride {model.stride}"
    facts = {
        "For": model.suitability,
        "Network": f"{shape}, {model.head.upper()} head, {parameters:,} parameters",
        "Precision": model.precision.upper(),
        "Started from": training.get("started_from") or "random weights",
    }
    if "steps" in training:
        facts["Training"] = (
            f"{training['steps']:,} steps of {training['batch']} windows, "
            f"{training['minutes']} minutes on {training['device']}"
        )
    for precision, identity in identities.items():
        facts[f"Median identity of validation windows, {precision.upper()}"] = f"{identity:.2f}%"
    lines = [f"# {model.name}", "", "| | |", "| --- | --- |"]
    lines += [f"| {name} | {value} |" for name, value in facts.items()]
    if sources := training.get("sources"):
        lines += [
            "",
            "## Data",
            "",
            "| Source | Labelled samples | Weight |",
            "| --- | --- | --- |",
        ]
        for source in sources:
            name, samples = source["name"].replace("|", r"\|"), source["samples"]
            lines.append(
                f"| {name} | {f'{samples:,}' if samples else 'simulated'} | {source['weight']:g} |"
            )
    if credits := training.get("credits"):
        lines += ["", credits.strip()]
    if (model.path / SIGNAL_MODEL).exists():
        lines += ["", f"`{SIGNAL_MODEL}` is an earlier model's, whose card gives its terms."]
    limits = "It calls the four canonical bases of single strands, for the chemistry above only."
    if model.calibration == Calibration():
        limits += " Its qualities are not calibrated."
    if model.run_lengths is None:
        limits += " It has no rule for homopolymers, and will tend to call long ones short."
    return "\n".join([*lines, "", "## Limits", "", limits, ""])
