# shellcheck shell=bash
# Chooses the CUDA toolkit for this machine's cards, and installs one from NVIDIA's Python packages
# into .cuda/ if none suits. A folder there gets its name only once it is whole. Source setup.sh
# first.
# shellcheck disable=SC2154  # setup.sh sets `root`.

own_release=13.5.1
own_cards=(80 86 87 88 89 90 100 103 107 110 120 121) # What its `nvcc --list-gpu-code` prints.
own_nvcc=$root/.cuda/toolkit-$own_release/bin/nvcc
nccl_release=2.32.7

# Machine code and cuBLAS run on any driver of their major release, or of a later one.
declare -A first_driver=([12]=525 [13]=580)

driver=""  # The driver's version, once find_cards has run.
cards=()   # The compute capabilities to compile for, as in 90.
nvcc=""    # The choice of choose_nvcc.

# The PCI bus is asked too, because a card without a driver is still a card.
has_nvidia_card() {
  [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]] && return 0
  local device
  for device in /sys/bus/pci/devices/*; do
    [[ -r $device/vendor && $(<"$device/vendor") == 0x10de && $(<"$device/class") == 0x03* ]] &&
      return 0
  done
  return 1
}

# Sets `driver` and `cards`, or else `problem` to why no card can be used.
find_cards() {
  local answer name capability too_old=""
  local install="Install NVIDIA's driver, version ${first_driver[13]} or later, and restart"
  problem=""
  if ! command -v nvidia-smi >/dev/null; then
    problem="there is no NVIDIA driver, since nvidia-smi was not found. $install"
  elif ! answer=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>&1) ||
    [[ $answer != [0-9]* ]]; then
    problem="the NVIDIA driver does not work; nvidia-smi says \"${answer%%$'\n'*}\". $install"
  elif driver=${answer%%$'\n'*} && ((${driver%%.*} < first_driver[12])); then
    problem="the NVIDIA driver, $driver, is too old for CUDA 12. $install"
  fi
  [[ -z $problem ]] || return 1

  while IFS=, read -r capability name; do
    [[ $capability =~ ^[0-9]+\.[0-9]$ ]] || continue
    if ((${capability/./} < 80)); then
      too_old="${name# } has compute capability $capability, but Oriel needs 8.0 (Ampere) or later"
    elif [[ " ${cards[*]} " != *" ${capability/./} "* ]]; then
      cards+=("${capability/./}")
    fi
  done < <(nvidia-smi --query-gpu=compute_cap,name --format=csv,noheader)
  ((${#cards[@]})) && return 0
  problem=${too_old:-"nvidia-smi gives no card's compute capability"}
  return 1
}

# release_of NVCC prints 1305 for CUDA 13.5, and 0 for what is no nvcc.
release_of() {
  if [[ $("$1" --version 2>/dev/null) =~ release\ ([0-9]+)\.([0-9]+) ]]; then
    echo $((BASH_REMATCH[1] * 100 + BASH_REMATCH[2]))
  else
    echo 0
  fi
}

# unknown_card CAPABILITY... prints the first of `cards` that is not among these, as in 9.0.
unknown_card() {
  local card
  for card in "${cards[@]}"; do
    [[ " $* " == *" $card "* ]] || { echo "${card%?}.${card: -1}" && return; }
  done
}

# why_unable NVCC prints why it cannot build for `cards`, or nothing.
why_unable() {
  local release card complaint
  release=$(release_of "$1")
  card=$(unknown_card "$("$1" --list-gpu-code 2>/dev/null | tr -sc 0-9 ' ')")
  if ((release == 0)); then
    echo "does not run"
  elif ((release < 1200)); then
    echo "is older than CUDA 12"
  elif [[ $card ]]; then
    echo "does not know a card of compute capability $card"
  elif [[ $1 != "$(cached CMAKE_CUDA_COMPILER)" ]]; then
    # A trial finds a host compiler or a C library that is too new, and a missing cuBLAS.
    complaint=$("$1" ${CUDAHOSTCXX:+-ccbin "$CUDAHOSTCXX"} -std=c++20 -include cublas_v2.h \
      -x cu -c /dev/null -o /dev/null 2>&1) ||
      echo "cannot compile on this machine ($(grep -m1 -i 'error\|fatal' <<<"$complaint"))"
  fi
}

# why_unwise NVCC prints why what it builds may not run, or not run rightly, or nothing.
why_unwise() {
  local release needed
  release=$(release_of "$1")
  needed=${first_driver[$((release / 100))]:-0}
  local name="CUDA $((release / 100)).$((release % 100))"
  if [[ $driver ]] && ((${driver%%.*} < needed)); then
    echo "is $name, which needs driver $needed or later, not $driver"
  elif ((release >= 1208 && release < 1303)); then
    echo "is $name, and NVIDIA lists silent miscompilations in releases 12.8 to 13.2"
  elif [[ $driver ]] && ((release >= 1400)); then
    echo "is $name, which may be too new for driver $driver"
  fi
}

# Prints a program's path with its folder's links resolved, so that /usr/local/cuda names a release.
located() {
  local path
  path=$(command -v "$1") && echo "$(cd "$(dirname "$path")" && pwd -P)/${path##*/}"
}

# Prints the nvcc that the user has named, if any.
named_nvcc() {
  local home
  if [[ ${CUDACXX:-} ]]; then
    located "$CUDACXX" || echo "$CUDACXX"
    return
  fi
  for home in "${CUDA_HOME:-}" "${CUDA_PATH:-}"; do
    [[ $home ]] && located "$home/bin/nvcc" && return
  done
  return 0
}

system_nvccs() {
  local path
  for path in nvcc /usr/local/cuda/bin/nvcc /usr/local/cuda-*/bin/nvcc; do
    located "$path" || true
  done | awk '!seen[$0]++'
}

# lay_out FILES FOLDER
#
# The packages unpack into one folder under FILES/nvidia, laid out as a toolkit is. That becomes
# FOLDER, with the packages' licences in dist-info/.
lay_out() {
  local unpacked runtime
  unpacked=$(dirname "$1"/nvidia/*/lib)
  # CMake knows a toolkit by this link, and a Python package cannot hold links.
  runtime=("$unpacked"/lib/libcudart.so.*)
  if [[ -f ${runtime[0]} ]]; then
    ln -s "${runtime[0]##*/}" "$unpacked/lib/libcudart.so" || return
  fi
  mkdir "$unpacked/dist-info" && mv "$1"/*.dist-info "$unpacked/dist-info" &&
    sync -f "$unpacked" && mv "$unpacked" "$2"
}

# install_from_nvidia FOLDER WHAT REQUIREMENT
install_from_nvidia() {
  local folder=$1 partial=$root/.cuda/partial lock
  [[ -d $folder ]] && return 0
  python3 -c 'import ensurepip' 2>/dev/null || install_packages cuda
  mkdir -p "$root/.cuda" || fail "could not make $root/.cuda"
  exec {lock}>"$root/.cuda/lock"
  flock "$lock"
  if [[ ! -d $folder ]]; then
    say "installing $2 from NVIDIA's Python packages into ${folder#"$root"/}," \
      "under NVIDIA's licence"
    rm -rf "$partial"
    mkdir "$partial"
    if ! python3 -m venv "$partial/venv" >&2 ||
      ! TMPDIR=$partial "$partial/venv/bin/python" -m pip install --quiet --no-compile \
        --disable-pip-version-check --only-binary :all: --target "$partial/files" "$3" >&2; then
      rm -rf "$partial"
      fail "could not install $3 with pip. Check the network and the free disk space, and run this
again; or set CUDA_HOME to a toolkit that you have."
    fi
    lay_out "$partial/files" "$folder" || fail "could not move $3 into $folder"
    rm -rf "$partial"
  fi
  exec {lock}>&-
}

# Sets `nvcc` to the project's own, installed if need be, or else `problem` to why it will not do.
use_own_nvcc() {
  local card why
  card=$(unknown_card "${own_cards[@]}")
  if [[ $card ]]; then
    problem="a card of compute capability $card is newer than CUDA $own_release, which Oriel
installs. Update Oriel, or install a toolkit that knows the card and set CUDA_HOME to it"
    return 1
  elif [[ $driver ]] && ((${driver%%.*} < first_driver[13])); then
    problem="driver $driver runs only CUDA 12, and NVIDIA's Python packages have no nvcc for it.
Update the driver to ${first_driver[13]} or later, and Oriel will install the rest."
    # Cards from Blackwell on need CUDA 12.8.
    if [[ " ${cards[*]}" != *" 1"* ]]; then
      problem+=" Or install cuda-toolkit-12-6, as
https://developer.nvidia.com/cuda-12-6-3-download-archive describes."
    fi
    problem+=" To use a CUDA 12 toolkit in
spite of its known faults, set CUDA_HOME to it"
    return 1
  fi
  install_from_nvidia "${own_nvcc%/bin/nvcc}" "nvcc and cuBLAS of CUDA $own_release (1 GB)" \
    "cuda-toolkit[cccl,cublas,cudart,nvcc]==$own_release"
  why=$(why_unable "$own_nvcc")
  problem="$own_nvcc $why. Set CUDAHOSTCXX to a g++ that it supports"
  [[ -z $why ]] && nvcc=$own_nvcc
}

# choose_nvcc [CANDIDATE...]
#
# Sets `nvcc` to the one that the user has named, or else to the first candidate that suits, or else
# to the project's own. If none will do, it sets `problem`.
choose_nvcc() {
  local candidate why passed_over=()
  candidate=$(named_nvcc)
  if [[ $candidate ]]; then
    local advice="Unset CUDACXX, CUDA_HOME and CUDA_PATH to have a toolkit chosen for you"
    why=$(why_unable "$candidate")
    problem="$candidate $why. $advice"
    [[ -z $why ]] || return 1
    why=$(why_unwise "$candidate")
    [[ -z $why ]] || say "warning: $candidate $why. $advice."
    nvcc=$candidate
    return 0
  fi
  for candidate; do
    why=$(why_unwise "$candidate")
    why=${why:-$(why_unable "$candidate")}
    [[ -z $why ]] && nvcc=$candidate && return 0
    passed_over+=("$candidate, which $why")
  done
  for candidate in "${passed_over[@]}"; do say "passing over $candidate"; done
  use_own_nvcc
}

# Installs the NCCL for `nvcc`, and adds its folder to `settings`.
use_own_nccl() {
  local series
  series=cu$(($(release_of "$nvcc") / 100))
  local folder=$root/.cuda/nccl-$series-$nccl_release
  install_from_nvidia "$folder" "NCCL $nccl_release" "nvidia-nccl-$series==$nccl_release"
  settings+=("ORIEL_NCCL_DIR=$folder/lib")
}

has_system_nccl() {
  local toolkit=${nvcc%/bin/*}
  [[ -f $toolkit/lib64/libnccl.so.2 || -f $toolkit/lib/libnccl.so.2 ]] ||
    [[ $(PATH=$PATH:/sbin ldconfig -p) == *libnccl.so.2* ]]
}

# Prints the cards that build/ is set for, and with them those of `cards` that it lacks.
architectures() {
  local card list
  list=$(cached ORIEL_CUDA_ARCHITECTURES)
  list=${list#native}
  for card in "${cards[@]}"; do
    [[ $list == all || ";$list;" =~ \;${card}a?\; ]] || list+=${list:+;}$card
  done
  echo "$list"
}

# settle_cuda GPUS
#
# After find_cards, adds to `settings` what build/ needs to run on that many of this machine's GPUs,
# or else sets `problem`.
settle_cuda() {
  local candidates=()
  # Once the project's own toolkit is there it comes first, so that a build does not change sides.
  if [[ -x $own_nvcc ]]; then candidates=("$own_nvcc"); fi
  mapfile -t -O "${#candidates[@]}" candidates < <(system_nvccs)
  choose_nvcc "${candidates[@]}" || return 1
  settings+=(ORIEL_CUDA=ON "CMAKE_CUDA_COMPILER=$nvcc" "ORIEL_CUDA_ARCHITECTURES=$(architectures)")
  # The system's NCCL is as old as the system's toolkit, so it goes only with that.
  if (($1 > 1)) && { [[ $nvcc == "$own_nvcc" ]] || ! has_system_nccl; }; then use_own_nccl; fi
}
