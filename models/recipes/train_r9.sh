#!/usr/bin/env bash
# Trains the R9.4.1 `fast` and `hac` models, in about three hours of one CPU core.
#
#   models/recipes/train_r9.sh DATA WORK [OPTIONS FOR TRAIN]
#
# DATA has reads.tsv, which pairs each file of r9/train/ with its reference, and pores/.
set -euo pipefail
data=$1 work=$2 recipes=$(dirname "$0")
shift 2

grep '^r9/train/' "$data/reads.tsv" | cut -f1,4 | while read -r reads reference; do
  catcaller prepare "$data/$reads" --reference "$data/$reference" \
    --calls "$data/${reads%.pod5}.calls.fa.gz" -o "$work/real/$(basename "$reads" .pod5)"
done
catcaller simulate "$work"/real/* --pore-table "$data/pores/r9.4_6mer.tsv" \
  --steps "${SIMULATOR_STEPS:-10000}" -o "$work/signal_model.npz"
catcaller simulate "$work/signal_model.npz" --dataset-samples "${SIMULATED_SAMPLES:-200e6}" \
  --seed 1 -o "$work/simulated"

start=dna_r9.4.1_catcaller_fast@v0.1.0
for tier in fast hac; do
  catcaller train "$work"/real/* "$work/simulated" --init "$start" \
    --recipe "$recipes/$tier.toml" -o "$work/${tier}_run" "$@"
  catcaller export "$work/${tier}_run" --tier $tier --name "dna_r9.4.1_catcaller_$tier@v0.2.0" \
    -o "$work/$tier"
  cp "$work/signal_model.npz" "$work/$tier/"
  start=$work/$tier
done
