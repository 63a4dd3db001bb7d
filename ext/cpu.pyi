def instruction_sets() -> list[str]:
    """Those of the fused kernel that this CPU has, the quickest first."""
