# shellcheck shell=bash
# `need TOOL...` installs each tool that is missing, or names all those that it cannot install.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/shotover
PATH=$cache/tools/bin:$cache/built/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin

declare -A debian=(
    [jdk-8]=openjdk-8-jdk-headless [jdk-11]=openjdk-11-jdk-headless [jdk-17]=openjdk-17-jdk-headless
    [cc]=build-essential [mvn]=maven
    [go]=golang-go [node]=npm [python3]=python3-venv [shellcheck]=shellcheck [haproxy]=haproxy [valgrind]=valgrind
    [chromium]=chromium [promtool]=prometheus [sshd]=openssh-server [rsync]=rsync
    [libssl]=libssl-dev [pkg-config]=pkg-config [openssl]=openssl [make]=make [perl]=perl [ip]=iproute2
)
declare -A conda=(
    [jdk-8]=openjdk=8 [jdk-11]=openjdk=11 [jdk-17]=openjdk=17 [go]=go [node]=nodejs [shellcheck]=shellcheck
    [actionlint]=actionlint [sshd]=openssh [cargo-deny]=cargo-deny
    [helm]=kubernetes-helm [kube-apiserver]=kubernetes-server [kubectl]=kubernetes-client [etcd]=etcd
)
declare -A wanted=([cargo]="Rust, through rustup" [node]="Node.js 20 or later, with npm" [python3]="Python 3.10 or later, with venv")
wanted[libssl]="The headers of OpenSSL 3"

have() {
    case $1 in
    jdk-*)
        local named=JAVA${1#jdk-}_HOME javac
        for javac in javac {"${!named:-}","${JAVA_HOME:-}",/usr/lib/jvm/*,"$cache/$1"{/lib/jvm,}}/bin/javac; do
            [[ $("$javac" -version 2>&1) =~ javac\ (1\.)?${1#jdk-} ]] && return
        done
        false
        ;;
    node) command -v npm && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' ;;
    python3) python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' ;;
    libssl) pkg-config --atleast-version=3 openssl ;;
    chromium) command -v "${CHROMIUM:-chromium}" ;;
    *) command -v "$1" ;;
    esac &>/dev/null
}

from_debian() {
    local sudo=()
    [[ ${debian[$1]:-} ]] && have apt-get || return 0
    ((EUID == 0)) || sudo=(sudo --non-interactive)
    "${sudo[@]}" true 2>/dev/null || return 0
    : "${lists_updated:=$("${sudo[@]}" apt-get update -qq || true; echo yes)}"
    [[ $(apt-cache policy "${debian[$1]}") =~ Candidate:\ [0-9] || ! ${conda[$1]:-} ]] || return 0
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${debian[$1]}" >/dev/null
}

from_conda() {
    local prefix=$cache/tools verb=create
    [[ ${conda[$1]:-} ]] && have micromamba || return 0
    [[ $1 == jdk-* ]] && prefix=$cache/$1
    [[ -d $prefix/conda-meta ]] && verb=install
    micromamba "$verb" --quiet --yes --prefix "$prefix" --channel conda-forge "${conda[$1]}"
}

from_source() {
    case $1 in
    actionlint) GOBIN=$cache/built/bin go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7 ;;
    cargo-*) cargo install --locked --root "$cache/built" "$1" ;;
    esac
}

need() {
    local tool origin origins missing=()
    for tool in cargo cc pkg-config libssl "$@"; do
        have "$tool" && continue
        echo "Looking for a way to install $tool" >&2
        origins=(debian conda source)
        # Debian's package starts a server. But conda's lacks the account that sshd needs when it runs as root.
        [[ $tool == sshd && $EUID != 0 ]] && origins=(conda debian)
        for origin in "${origins[@]}"; do
            "from_$origin" "$tool" || true
            hash -r
            have "$tool" && continue 2
        done
        missing+=("${wanted[$tool]:-$tool}${debian[$tool]:+; apt: ${debian[$tool]}}${conda[$tool]:+; conda-forge: ${conda[$tool]}}")
    done
    ((${#missing[@]} == 0)) && return
    echo "Please install these, then run this again:" >&2
    printf '  %s\n' "${missing[@]}" >&2
    exit 1
}
