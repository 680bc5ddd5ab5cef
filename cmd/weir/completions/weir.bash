complete -o default -C weir weir
