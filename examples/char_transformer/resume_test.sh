#!/usr/bin/env bash
# The example learns, and a run that is stopped and resumed ends with the same bits as one that is not.
set -euo pipefail
export CUDA_VISIBLE_DEVICES= # A GPU's rounding depends on the lengths that the process has seen.
train() { "$program" "$text" "$TEST_TMPDIR/$1.safetensors" "$2"; }
program=$1
text=$2

whole=$(train whole 60)
train parts 30
resumed=$(train parts 60)
echo "$resumed"
[[ $resumed == "step 40:"*"sample: "* && $whole == *"$resumed" ]]
cmp "$TEST_TMPDIR/whole.safetensors" "$TEST_TMPDIR/parts.safetensors"

# To beat the entropy of single characters, a model must use those before them.
entropy=$(od -An -v -tu1 -w1 "$text" | sort | uniq -c |
  awk '{ total += $1; sum += $1 * log($1) } END { print log(total) - sum / total }')
awk -v entropy="$entropy" '/^step 60:/ { learned = $4 < entropy } END { exit !learned }' <<<"$resumed"
