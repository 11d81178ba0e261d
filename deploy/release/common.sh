#!/usr/bin/env bash
# Sourced by the scripts beside it. Gives them the tools, the repository in $top and a scratch folder in $work.
set -euo pipefail
shopt -s inherit_errexit
export LC_ALL=C
umask 022

fail() {
  echo "deploy/release/${0##*/}: $*" >&2
  exit 1
}

top=$(cd "$(dirname "$0")/../.." && pwd)
tools=$("$top/deploy/release/tools")
PATH=$tools:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# shellcheck disable=SC2034 # For the scripts that source this.
declare -A cpus=([amd64]=x86_64 [arm64]=aarch64) loaders=([amd64]=/lib64/ld-linux-x86-64.so.2 [arm64]=/lib/ld-linux-aarch64.so.1)

# Prints the architecture of a program or a library.
architecture() {
  case $(readelf --file-header "$1" | grep Machine:) in
    *X86-64) echo amd64 ;;
    *AArch64) echo arm64 ;;
    *) fail "$1 is for neither amd64 nor arm64" ;;
  esac
}

# Archives a folder to standard output. The same files and $epoch give the same bytes.
archive() {
  find "$1" -mindepth 1 -printf '%P\0' | sort -z |
    tar --create --format=gnu --mtime="@${epoch:?}" --owner=0 --group=0 --numeric-owner --mode=u+w,go=rX \
      --directory "$1" --no-recursion --null --files-from=-
}

# Takes a file, a line that it must have exactly once, and what to put there.
replace_line() {
  [[ $(grep -cxF -- "$2" "$1") == 1 ]] || fail "${1##*/} must have this line once: $2"
  local text
  text=$(<"$1")$'\n'
  printf %s "${text/$'\n'"$2"$'\n'/$'\n'"$3"$'\n'}" >"$1"
}

# Takes a chart's folder and a destination. Helm copies the files' times into the package.
package_chart() {
  find "$1" -exec touch --date="@${epoch:?}" {} +
  helm package "$1" --destination "$2" >/dev/null
}

write_checksums() (
  cd "$1"
  sums=$(sha256sum -- *)
  echo "$sums" >SHA256SUMS
)
