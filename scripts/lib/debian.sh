# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash disable=SC2154
# Takes packages from any suite of Debian's archive without installing them. A suite's programs
# are made to run on this machine, be it older or newer than they are.

# Oldest first. Release candidates, which only experimental has, are left out.
suites=(bookworm bookworm-backports trixie trixie-backports forky sid)
# shellcheck source=/dev/null
this_suite=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")

# The mirror from which this machine takes its own suite, or that suite's security updates.
mirror_of() { # SUITE
	# shellcheck disable=SC2016
	apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' 'Identifier: Packages' |
		awk -v suite="$1" '$2 == suite && !seen++ { print $1 }'
}

sources_of() { # SUITE
	local base=${1%-backports} main security
	local deb='deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'
	main=$(mirror_of "$this_suite")
	security=$(mirror_of "$this_suite-security")
	[[ -n $main ]] || die "apt has no source for $this_suite; add Debian's, and run again"
	echo "$deb $main $base main"
	[[ $1 == "$base" ]] || echo "$deb $main $1 main"
	[[ -z $security || ! $base =~ bookworm|trixie ]] || echo "$deb $security $base-security main"
}

# apt on lists of our own, and as if nothing were installed.
suite_apt() { # SUITE PROGRAM ARGUMENT...
	local home=$deps/apt/$1 target=()
	[[ $1 != *-backports ]] || target=(-t "$1")
	"$2" -o "Dir::Etc::SourceList=$home/sources.list" -o Dir::Etc::SourceParts=/dev/null \
		-o "Dir::State::Lists=$home/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$home" \
		-o Dir::Cache::pkgcache=packages.bin -o Dir::Cache::srcpkgcache=sources.bin \
		-o Acquire::Languages=none -o Debug::NoLocking=1 "${target[@]}" "${@:3}"
}

# Releases rotate, so lists are good for an hour. Fails if the archive lacks the suite.
update_suite() { # SUITE
	local home=$deps/apt/$1
	[[ -z $(find "$home/updated" -mmin -60 2>/dev/null) ]] || return 0
	mkdir -p "$home"/{lists,archives}/partial
	sources_of "$1" >"$home/sources.list"
	suite_apt "$1" apt-get update --error-on=any &>"$home/log" && touch "$home/updated"
}

need_suite() {
	update_suite "$1" || die "cannot read Debian's suite $1:" "$(<"$deps/apt/$1/log")"
}

dependencies() { # SUITE PACKAGE PATTERN: those that match
	suite_apt "$1" apt-cache depends "$2" | awk -v pattern="$3" '/Depends:/ && $2 ~ pattern { print $2 }'
}

# The packages of a suite's amd64 headers, the latest release last.
headers_in() { # SUITE
	find "$deps/apt/$1/lists" -regex ".*_$1\\(-security\\)?_main_binary-amd64_Packages.*" \
		-exec /usr/lib/apt/apt-helper cat-file {} + |
		sed -nE 's/^Package: (linux-headers-[0-9]+\.[0-9]+\.[0-9]+(-[0-9]+|\+[^-]+)?-amd64)$/\1/p' | sort -V
}

series_in() { headers_in "$1" | grep -oP '^linux-headers-\K\d+\.\d+' | uniq; }

# The suite whose kernel has the highest version.
newest_suite() {
	local suite version best='' highest=0
	for suite in "${suites[@]}"; do
		update_suite "$suite" || continue
		version=$(suite_apt "$suite" apt-cache policy linux-headers-amd64 | awk '/Candidate:/ { print $2 }')
		if dpkg --compare-versions "$version" gt "$highest"; then
			best=$suite
			highest=$version
		fi
	done
	echo "${best:?cannot read any suite of Debian}"
}

extract_debs() { # DIRECTORY: each package in it
	find "$1" -maxdepth 1 -name '*.deb' -print0 | xargs -0 -P"$(nproc)" -I{} dpkg -x {} "$1"
	rm "$1"/*.deb
}

unpack() { # DIRECTORY SUITE PACKAGE...
	need_suite "$2"
	mkdir -p "$1"
	(cd "$1" && quietly suite_apt "$2" apt-get download "${@:3}")
	extract_debs "$1"
}

# Unpacks packages with all that they depend on. Their programs then run from where they lie.
borrow() { # DIRECTORY SUITE PACKAGE...
	local all
	need_suite "$2"
	mapfile -t all < <(suite_apt "$2" apt-get install -s --no-install-recommends "${@:3}" | awk '$1 == "Inst" { print $2 }')
	((${#all[@]})) || die "Debian's suite $2 cannot provide ${*:3}"
	unpack "$1" "$2" "${all[@]}"
	bind_programs "$1" "$2"
}

rank_of() { printf '%s\n' "${suites[@]}" | grep -nx "${1%-backports}" | cut -d: -f1; }

# Libraries stay compatible with older programs, so the newer of the two sets comes first.
bind_programs() { # DIRECTORY SUITE
	local theirs=$1/usr/lib/x86_64-linux-gnu path program loader=()
	path=/usr/lib/x86_64-linux-gnu:$theirs:$1/lib/x86_64-linux-gnu
	if (($(rank_of "$2") > $(rank_of "$this_suite"))); then
		path=$theirs
		loader=(--set-interpreter "$theirs/ld-linux-x86-64.so.2")
	fi
	find "$1/usr" -type f -perm -u+x ! -name '*.so*' | while read -r program; do
		patchelf --print-interpreter "$program" &>/dev/null || continue
		# Unlike a RUNPATH, an RPATH also finds the libraries of libraries.
		patchelf --force-rpath --set-rpath "$path" "${loader[@]}" "$program"
	done
}
