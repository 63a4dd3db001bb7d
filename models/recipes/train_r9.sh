#!/usr/bin/env bash
# Trains the R9.4.1 `fast` and `hac` models from reads, references and a pore table alone.
#
#   models/recipes/train_r9.sh DATA WORK [OPTIONS FOR TRAIN]
#
# DATA has reads.tsv, which pairs each file of r9/train/ with its reference, and pores/.
#
# The shipped weights did not come from one run of this script, and it has been run only at a token
# budget, so its models' accuracy has not been measured. They saw about as many windows of the same
# reads, in about nine hours of one core, but differ in this:
#   - `fast` began with four blocks, `med_mad` scaling and no simulated reads. It was then grown to
#     six, and trained on in two parts, each with a schedule of its own.
#   - `hac` was grown from that `fast` after 2,354 more steps with a CRF history of 4.
#   - Their later labels were re-squiggled against levels fitted to the reads, not the table's.
#
# On a GPU, give more simulated signal and larger steps. These settings have not run on one:
#
#   SIMULATED_SAMPLES=2e9 train_r9.sh DATA WORK --batch 512 --minutes 30
set -euo pipefail
data=$1 work=$2 recipes=$(dirname "$0")
options=("${@:3}") table=$data/pores/r9.4_6mer.tsv

grep '^r9/train/' "$data/reads.tsv" | cut -f1,4 | while read -r reads reference; do
  catcaller prepare "$data/$reads" --reference "$data/$reference" \
    --calls "$data/${reads%.pod5}.calls.fa.gz" --pore-table "$table" \
    -o "$work/real/$(basename "$reads" .pod5)"
done
catcaller simulate "$work"/real/* --pore-table "$table" \
  --steps "${SIMULATOR_STEPS:-10000}" -o "$work/signal_model.npz"
catcaller simulate "$work/signal_model.npz" --dataset-samples "${SIMULATED_SAMPLES:-400e6}" \
  --seed 1 -o "$work/simulated"

long_reads=()
for name in ecoli ecoli_one_locus klebsiella yeast lambda_long lambda_flongle human_rfc1; do
  long_reads+=(--rescaler-data "$work/real/$name")
done

# train RECIPE [OPTIONS]
train() {
  catcaller train "$work"/real/* "$work/simulated" --recipe "$recipes/$1.toml" "${@:2}" \
    -o "$work/$1_run" "${options[@]}"
}
name=dna_r9.4.1_catcaller

train fast
catcaller export "$work/fast_run" --tier fast --name "${name}_fast@v1.0.0" "${long_reads[@]}" \
  -o "$work/fast"
cp "$work/signal_model.npz" "$work/fast/"

# A model inherits the rescaler and the signal model of the one that it starts from.
train hac_grow --init "$work/fast"
catcaller export "$work/hac_grow_run" -o "$work/hac_grow"
train hac --init "$work/hac_grow"
catcaller export "$work/hac_run" --tier hac --name "${name}_hac@v1.0.0" -o "$work/hac"
