# shellcheck shell=bash
# Completes kvmpt's commands and options, which it takes from --help.
_kvmpt() {
	local word=${COMP_WORDS[COMP_CWORD]} choices=''
	if ((COMP_CWORD == 1)); then
		choices="$("$1" --help | awk '/^Commands:/ { on = 1; next } !NF { on = 0 } on { print $1 }') --help --version"
	elif [[ $word == -* ]]; then
		choices=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -oP '^  (-\w,)?\K--[\w-]+')
	elif [[ $3 == --sort ]]; then
		choices='count p50 p99 max time name'
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _kvmpt kvmpt
