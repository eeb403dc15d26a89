#!/usr/bin/env bash
source tests/packages/common.sh

install_and_move "moved here"
cd "$consumer"
PATH=$prefix/bin:$PATH

cat >data.txt <<'END'
graph {
  %w: f32[2,2] = constant() {value=array(1.0, 2.0, 0.0, -1.0)}
  %b: f32[2] = constant() {value=array(1.0, 0.0)}
  %x: f32[3,2] = constant() {value=array(1.0, 0.0, 2.0, 1.0, -1.0, 3.0)}
  output w = %w
  output b = %b
  output x = %x
}
END
plait run data.txt -o data.npz
plait rewrite loss.txt -o gradients.pb \
  --passes 'autocast(dtype=bf16) | grad(wrt=[w]) | vmap(size=3, axes={x: 0})'
plait run gradients.pb --inputs data.npz -o gradients.npy

# 2 y x' for each example x, where y = w x + b.
gradients=$(tail -c 48 gradients.npy | od -An -v -tf4 | xargs)
[[ $gradients == "4 0 0 0 20 10 -4 -2 -12 36 6 -18" ]] || fail "the gradients are $gradients"
