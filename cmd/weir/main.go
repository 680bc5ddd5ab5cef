// Command weir puts Weir's rate limiter in front of any service.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"
	_ "time/tzdata" // calendar quotas name time zones, and slim images have none

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"

	"github.com/weir/weir"
)

// commandLine is the command tree. Each command has a method Run() error.
// Every flag gets a WEIR_* variable from its name.
type commandLine struct {
	Serve  serveCommand  `cmd:"" help:"Run the proxy and the decision API."`
	Check  checkCommand  `cmd:"" help:"Validate a policy and say what each rule admits."`
	Test   testCommand   `cmd:"" help:"Run files of cases against a policy, on a simulated clock."`
	Replay replayCommand `cmd:"" help:"Show what a policy would have done to the traffic in access logs."`
	Envoy  envoyCommand  `cmd:"" help:"Stand in for Envoy's rate limit service, envoyproxy/ratelimit."`

	Usage    usageCommand    `cmd:"" help:"Show where a caller stands under each rule, and why they are refused."`
	Reset    resetCommand    `cmd:"" help:"Give a caller their whole budget back."`
	Override overrideCommand `cmd:"" help:"Set another limit for one caller, or list or remove such overrides."`
	Block    blockCommand    `cmd:"" help:"Refuse all of a caller's requests, or list or remove such blocks."`

	Completion completionCommand `cmd:"" help:"Print the script that completes weir's commands and flags in a shell."`
	Version    versionCommand    `cmd:"" help:"Print the version."`

	VersionFlag kong.VersionFlag `name:"version" help:"Print the version and exit." env:"-"`
}

// flagDefaults are the defaults that other packages decide.
func flagDefaults() kong.Vars {
	return kong.Vars{
		"max_memory": fmt.Sprintf("%dMiB", weir.DefaultMaxMemory>>20),
	}
}

// decodeDuration lets a flag take every duration that a policy does, such as 15min or 7d.
func decodeDuration(ctx *kong.DecodeContext, target reflect.Value) error {
	var text string
	if err := ctx.Scan.PopValueInto("duration", &text); err != nil {
		return err
	}
	d, err := weir.ParseDuration(text)
	target.SetInt(int64(d))
	return err
}

// untilSignal returns a context that ends on SIGINT or SIGTERM. A second signal ends the process at once.
func untilSignal() (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

func main() {
	if filepath.Base(os.Args[0]) == "ratelimit" { // the command in deployments of envoyproxy/ratelimit
		os.Args = slices.Insert(os.Args, 1, "envoy")
	}
	if len(os.Args) == 1 {
		os.Args = append(os.Args, "--help")
	}
	parser := kong.Must(&commandLine{},
		kong.Name("weir"),
		kong.Description("Weir limits the rate of requests to any service."),
		kong.DefaultEnvars("WEIR"),
		kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(decodeDuration)),
		flagDefaults(),
		kong.Vars{"version": versionLine()},
	)
	kongplete.Complete(parser) // exits, if a shell is asking
	parser.FatalIfErrorf(checkLimitQuotes(os.Args[1:]))
	command, err := parser.Parse(os.Args[1:])
	parser.FatalIfErrorf(err)
	if err := command.Run(); err != nil {
		// The line starts with the program's name, so the library need not repeat it.
		command.Fatalf("%s", strings.Replace(err.Error(), weir.ErrInvalid.Error(), "invalid", 1))
	}
}
