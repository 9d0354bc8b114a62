# Sourced by .ci/run. Installs the real programs that the tests drive, on Debian, and puts them on PATH.
tools=${CI_TOOLS:-$PWD/.ci/tools}
mkdir -p "$tools"
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

packages=()
compgen -G '/usr/lib/postgresql/*/bin/pg_ctl' >/dev/null || packages+=(postgresql)
for program in chromium curl; do command -v $program >/dev/null || packages+=("$program"); done
if [ ${#packages[@]} -gt 0 ] || [ ! -x "$tools/prometheus/usr/bin/promtool" ]; then
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
  # Only promtool is needed, and installing the package would start a Prometheus.
  (cd "$tools" && apt-get download -qq prometheus && dpkg -x prometheus_*.deb prometheus && rm prometheus_*.deb)
fi

if [ ! -x "$tools/ollama/bin/ollama" ] || ! "$tools/python313/bin/python" -V >/dev/null 2>&1; then
  command -v micromamba >/dev/null || { echo "Ollama and Python 3.13 come from conda-forge: install micromamba." >&2; exit 1; }
  micromamba create -y -q -p "$tools/ollama" -c conda-forge 'ollama=*=cpu*'
  micromamba create -y -q -p "$tools/python313" -c conda-forge 'python=3.13'
fi

export PATH="$PATH:$tools/ollama/bin:$tools/prometheus/usr/bin"
export TEST_OLLAMA_MODELS=$tools/models
