# shellcheck shell=bash disable=SC2154 # common.sh sets root and cache.
# Installs the pinned Bazel and buildifier from conda-forge into the cache.

bazel_version=$(<"$root/.bazelversion")
readonly bazel_version buildifier_version=8.5.1
readonly conda_prefix=$cache/bazel-$bazel_version

conda_client() { command -v micromamba || command -v mamba || command -v conda; }

have_conda_tools() { [[ -x $conda_prefix/bin/bazel-real && ! -e $conda_prefix.unfinished ]]; }

install_conda_tools() {
  if have_conda_tools; then return; fi
  say "installing Bazel $bazel_version and buildifier from conda-forge into $conda_prefix"
  touch "$conda_prefix.unfinished"
  rm -rf "$conda_prefix"
  "$(conda_client)" create --yes --quiet --prefix "$conda_prefix" --override-channels \
    --channel conda-forge "bazel=$bazel_version" "buildifier=$buildifier_version" >&2 ||
    die "could not install Bazel from conda-forge"
  rm "$conda_prefix.unfinished"
}

# Sets the array `bazel` to the command that starts the pinned Bazel.
ensure_bazel() {
  if ! have_conda_tools && ! conda_client >/dev/null; then
    if have bazel && [[ $(cd "$root" && bazel --version) == "bazel $bazel_version"* ]]; then
      bazel=(bazel)
      return
    fi
    die "Bazel $bazel_version is missing. Put one of these on PATH and try again:" \
      "micromamba, mamba or conda, with which this script installs Bazel from conda-forge" \
      "Bazel $bazel_version or Bazelisk, under the name bazel"
  fi
  have_conda_tools || with_install_lock install_conda_tools
  # conda-forge's `bazel` is a script that splits quoted arguments, and it has no JDK built in.
  bazel=("$conda_prefix/bin/bazel-real" "--server_javabase=$conda_prefix/lib/jvm")
  # The programs it unpacks find their shared libraries by a path relative to this directory.
  bazel+=("--output_user_root=$conda_prefix/share/bazel")
}
