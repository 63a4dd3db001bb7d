"""Which of ONT's models is for reads that none of the given ones suits."""

from ..chemistry import Chemistry, Suitability

OFFERS = {
    "dna_r10.4.1_e8.2_400bps_hac@v5.0.0": Suitability("dna", "r10.4.1", 400, (5000.0,)),
    "dna_r10.4.1_e8.2_400bps_hac@v4.1.0": Suitability("dna", "r10.4.1", 400, (4000.0,)),
    "dna_r10.4.1_e8.2_260bps_hac@v4.1.0": Suitability("dna", "r10.4.1", 260, (4000.0,)),
    "dna_r10.4_e8.1_hac@v3.4": Suitability("dna", "r10.4", 250, (4000.0,)),
    "dna_r9.4.1_e8_hac@v3.3": Suitability("dna", "r9.4.1", 450, (4000.0,)),
    "dna_r9.4.1_e8.1_hac@v3.3": Suitability("dna", "r9.4.1", 250, (4000.0,)),
}


def ont_model_for(reads: Chemistry) -> str | None:
    suited = (name for name, own in OFFERS.items() if reads.pore and not own.mismatch(reads))
    return next(suited, None)
