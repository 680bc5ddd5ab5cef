function __weir_candidates
    set -l line (commandline --current-process --cut-at-cursor)
    set -l flag (commandline --current-token --cut-at-cursor | string match --regex -- '^--[^=]*=')
    COMP_LINE="$line" command weir | string replace --regex -- '^' "$flag"
end
complete --command weir --no-files --condition __fish_use_subcommand
complete --command weir --arguments '(__weir_candidates)'
