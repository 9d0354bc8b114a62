# Sourced by .ci/run and .ci/slow. On Debian, installs the project and the real programs that the tests drive.
tools=${CI_TOOLS:-$PWD/.ci/tools}
mkdir -p "$tools"
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
export PATH="$PATH:/usr/sbin:$tools/prometheus/usr/bin"
unset PYTHONDONTWRITEBYTECODE  # the tests start hundreds of processes, and each would compile its imports anew

packages=()
need() { command -v "$1" >/dev/null || packages+=("${2:-$1}"); }
compgen -G '/usr/lib/postgresql/*/bin/pg_ctl' >/dev/null || packages+=(postgresql)
for program in chromium curl openssl pgbouncer redis-server; do need $program; done
need nginx nginx-light
need systemd-analyze systemd
if [ ${#packages[@]} -gt 0 ] || [ ! -x "$tools/prometheus/usr/bin/promtool" ]; then
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
  # Unpacked, since installing the package would start a Prometheus.
  (cd "$tools" && apt-get download -qq prometheus && dpkg -x prometheus_*.deb prometheus && rm prometheus_*.deb)
fi

python3 -m venv .venv
.venv/bin/pip install --quiet uv
.venv/bin/uv pip install --quiet --python .venv --editable '.[test,lint,litellm]'

away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT

# test_wheel PYTHON PINS PYTEST_ARGUMENTS...: run tests on the built wheel, in a new environment with those versions.
test_wheel() {
  local venv
  venv=$(mktemp -d -p "$away")
  .venv/bin/uv build --quiet --wheel --out-dir "$away"
  .venv/bin/uv venv --quiet --python "$1" "$venv"
  .venv/bin/uv pip install --quiet --python "$venv" --overrides <(echo "$2") "$(echo "$away"/*.whl)[test]"
  "$venv/bin/python" -m pytest -q --numprocesses=2 --dist=loadgroup \
    -m 'not slow and not live and not faults and not browser' "${@:3}"
}
