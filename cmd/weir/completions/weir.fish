function __weir_candidates
    set -l line (commandline --current-process --cut-at-cursor)
    COMP_LINE="$line" command weir
end
complete --command weir --no-files --condition __fish_use_subcommand
complete --command weir --arguments '(__weir_candidates)'
