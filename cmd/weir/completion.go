package main

import (
	"embed"
	"os"
)

// Each hook runs weir with the line so far in COMP_LINE, which kongplete answers.
//
//go:embed completions
var completionHooks embed.FS

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (c *completionCommand) Help() string {
	return `Add one line to your shell's startup file:

    source <(weir completion bash)   # ~/.bashrc
    source <(weir completion zsh)    # ~/.zshrc, after compinit
    weir completion fish | source    # ~/.config/fish/config.fish`
}

func (c *completionCommand) Run() error {
	hook, err := completionHooks.ReadFile("completions/weir." + c.Shell)
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(hook)
	return err
}
