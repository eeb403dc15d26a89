# shellcheck shell=bash disable=SC2154 # common.sh sets root and cache.
# Unpacks the headers of NVIDIA's cudnn-frontend into the cache. Only its Python wheel ships them.

readonly cudnn_frontend_version=1.35.1
readonly cudnn_frontend_sha256=fde19f36d52b93a2a99f01b7d6f3226a7bb1b36a82f27e7e044d261683a263a2
readonly cudnn_frontend_prefix=$cache/cudnn-frontend-$cudnn_frontend_version

# unpack_cudnn_frontend SCRATCH_DIRECTORY
unpack_cudnn_frontend() {
  local pip=(python3 -m pip)
  if ! "${pip[@]}" --version &>/dev/null; then
    python3 -c 'import ensurepip' 2>/dev/null || install_optional_package python3-venv pip
    python3 -m venv "$1/venv" || return
    pip=("$1/venv/bin/pip")
  fi
  echo "nvidia-cudnn-frontend==$cudnn_frontend_version --hash=sha256:$cudnn_frontend_sha256" \
    >"$1/requirements.txt"
  # Every machine asks for the same wheel, so that one hash pins it. None of its code is run.
  "${pip[@]}" download --quiet --disable-pip-version-check --retries 2 --no-deps \
    --only-binary :all: --platform manylinux_2_28_x86_64 --python-version 3.11 \
    --requirement "$1/requirements.txt" --dest "$1" &&
    python3 -m zipfile --extract "$1"/*.whl "$1/wheel" &&
    mkdir "$1/kept" &&
    mv "$1/wheel/include" "$1"/wheel/*.dist-info/licenses "$1/kept" &&
    mv "$1/kept" "$cudnn_frontend_prefix"
}

install_cudnn_frontend() {
  if [[ -d $cudnn_frontend_prefix || -e $cudnn_frontend_prefix.tried ]]; then return; fi
  local scratch=$cudnn_frontend_prefix.unfinished
  say "fetching the headers of nvidia-cudnn-frontend $cudnn_frontend_version with pip into" \
    "$cudnn_frontend_prefix"
  rm -rf "$scratch"
  mkdir "$scratch"
  unpack_cudnn_frontend "$scratch" >&2 || touch "$cudnn_frontend_prefix.tried"
  rm -rf "$scratch"
}

# Exports the headers' directory for third_party/cudnn_frontend.bzl, if this build uses CUDA.
ensure_cudnn_frontend() {
  if [[ -z ${PLAIT_CUDNN_INCLUDE_DIR:-} || -n ${PLAIT_CUDNN_FRONTEND_DIR:-} ]]; then return; fi
  [[ -d $cudnn_frontend_prefix ]] || with_install_lock install_cudnn_frontend
  if [[ -d $cudnn_frontend_prefix ]]; then
    # The headers find each other through "../include", so the folder keeps that name.
    export PLAIT_CUDNN_FRONTEND_DIR=$cudnn_frontend_prefix/include
  else
    say "building without cuDNN's attention: pip could not fetch cudnn-frontend. To try again," \
      "delete $cudnn_frontend_prefix.tried"
  fi
}
