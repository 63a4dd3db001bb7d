#!/usr/bin/env bash
# Trains the shipped R9.4.1 `fast` model, on one CPU core in about two hours.
#
#   models/recipes/train_r9.sh DATA WORK
#
# DATA has reads.tsv, which pairs each file of r9/train/ with its reference, and pores/.
set -euo pipefail
data=$1 work=$2 recipes=$(dirname "$0")
table=$data/pores/r9.4_6mer.tsv

label() {
  local folder=$1
  shift
  grep '^r9/train/' "$data/reads.tsv" | cut -f1,4 | while read -r reads reference; do
    catcaller prepare "$data/$reads" --reference "$data/$reference" \
      --calls "$data/${reads%.pod5}.calls.fa.gz" -o "$folder/$(basename "$reads" .pod5)" "$@"
  done
}

label "$work/by_table" --pore-table "$table"
catcaller train "$work"/by_table/* --recipe "$recipes/fast_first.toml" -t 1 -o "$work/first_run"
catcaller export "$work/first_run" -o "$work/first"

label "$work/by_model" -m "$work/first"
catcaller train "$work"/by_model/* --init "$work/first" --recipe "$recipes/fast.toml" -t 1 -o "$work/run"
catcaller export "$work/run" --tier fast --name dna_r9.4.1_catcaller_fast@v0.1.0 -o "$work/fast"
catcaller simulate "$work"/by_model/{ecoli,klebsiella,yeast} --pore-table "$table" \
  -o "$work/fast/signal_model.npz"
