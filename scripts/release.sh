#!/usr/bin/env bash
# Sets one version on every module, commits that, and tags the modules that users
# import. It pushes nothing.
#
#   scripts/release.sh v0.1.0
set -euo pipefail
cd "$(dirname "$0")/.."

version=${1:-}
if ! [[ $version =~ ^v[01]\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.]+)?$ ]]; then
  echo "usage: scripts/release.sh vX.Y.Z (from v2 on, the module paths must change first)" >&2
  exit 2
fi
if [ -n "$(git status --porcelain)" ] || [ -n "$(git tag --list "*/$version")" ]; then
  echo "release: the work tree must be clean, and $version must be new" >&2
  exit 1
fi

prefix=github.com/onceguard/onceguard
modules=$(go list -m)
for module in $modules; do
  for required in $modules; do
    if grep -qE "^(require)?\s+$required v" "${module#"$prefix"/}/go.mod"; then
      go mod edit -require "$required@$version" "${module#"$prefix"/}/go.mod"
    fi
  done
done
git commit --quiet --all --message "Release $version"
for module in $modules; do
  case ${module#"$prefix"/} in
    core | adapters/* | stores/* | observe/*) git tag --annotate --message "$version" "${module#"$prefix"/}/$version" ;;
  esac
done
echo "Tagged $version. To publish: git push --follow-tags"
