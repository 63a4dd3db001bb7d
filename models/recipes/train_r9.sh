#!/usr/bin/env bash
# Trains the R9.4.1 `fast` and `hac` models, in about five hours of one core. The shipped `hac` had
# its minutes on two, by `torchrun --nproc-per-node 2`, and so took twice the steps.
#
#   models/recipes/train_r9.sh DATA WORK [OPTIONS FOR TRAIN]
#
# DATA has reads.tsv, which pairs each file of r9/train/ with its reference, and pores/.
set -euo pipefail
data=$1 work=$2 recipes=$(dirname "$0")
options=("${@:3}")

grep '^r9/train/' "$data/reads.tsv" | cut -f1,4 | while read -r reads reference; do
  catcaller prepare "$data/$reads" --reference "$data/$reference" \
    --calls "$data/${reads%.pod5}.calls.fa.gz" -o "$work/real/$(basename "$reads" .pod5)"
done
catcaller simulate "$work"/real/* --pore-table "$data/pores/r9.4_6mer.tsv" \
  --steps "${SIMULATOR_STEPS:-10000}" -o "$work/signal_model.npz"
catcaller simulate "$work/signal_model.npz" --dataset-samples "${SIMULATED_SAMPLES:-400e6}" \
  --seed 1 -o "$work/simulated"

long_reads=()
for name in ecoli ecoli_one_locus klebsiella yeast lambda_long lambda_flongle human_rfc1; do
  long_reads+=(--rescaler-data "$work/real/$name")
done

# stage RECIPE START TIER VERSION
stage() {
  catcaller train "$work"/real/* "$work/simulated" --init "$2" --recipe "$recipes/$1.toml" \
    -o "$work/$1_run" "${options[@]}"
  catcaller export "$work/$1_run" --tier "$3" --name "dna_r9.4.1_catcaller_$3@$4" \
    "${long_reads[@]}" -o "$work/$1"
  cp "$work/signal_model.npz" "$work/$1/"
}
stage fast dna_r9.4.1_catcaller_fast@v0.1.0 fast v0.2.1
stage hac_grow dna_r9.4.1_catcaller_hac@v0.2.0 hac_grown v0.3.0
stage hac "$work/hac_grow" hac v0.3.0
