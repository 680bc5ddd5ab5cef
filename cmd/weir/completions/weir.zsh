#compdef weir
_weir() {
	local -a candidates=(${(f)"$(COMP_LINE="${words[1,CURRENT]}" command weir)"})
	compset -P '--*='
	compadd -a candidates || _files
}
# The file is either autoloaded from fpath or sourced.
if [[ $funcstack[1] == _weir ]]; then _weir; else compdef _weir weir; fi
