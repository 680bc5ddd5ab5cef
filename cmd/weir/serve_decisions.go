package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/server/decisionlog"
	"github.com/weir/weir/policy"
)

type decisionLogFlags struct {
	DecisionLog    string `group:"Decision log" placeholder:"FILE" help:"Append each refusal to this file as a line of JSON; - is standard output. SIGHUP reopens it."`
	DecisionLogAll bool   `group:"Decision log" help:"Log admitted requests too."`
}

var droppedDecisions = prometheus.NewCounter(prometheus.CounterOpts{
	Name: "weir_decision_log_dropped_total",
	Help: "Lines that the decision log dropped, since its file was too slow or could not be written.",
})

func (n *node) openDecisionLog() (reporter, error) {
	config := decisionlog.Config{All: n.DecisionLogAll, Dropped: droppedDecisions, Log: n.log}
	switch {
	case n.DecisionLog == "" && n.DecisionLogAll:
		return reporter{}, errors.New("--decision-log-all needs --decision-log FILE")
	case n.DecisionLog == "":
		return reporter{}, nil
	case n.DecisionLog == "-":
		signal.Ignore(syscall.SIGPIPE) // or a reader that goes away would end the server
		config.Open = func() (io.WriteCloser, error) { return os.Stdout, nil }
	default:
		hangups := make(chan os.Signal, 1)
		signal.Notify(hangups, syscall.SIGHUP)
		config.Reopen = hangups
		config.Open = func() (io.WriteCloser, error) {
			return os.OpenFile(n.DecisionLog, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640) //nolint:gosec // a log shipper's group reads it
		}
	}
	log, err := decisionlog.Open(config)
	if err != nil {
		return reporter{}, fmt.Errorf("--decision-log: %w", err)
	}
	return reporter{options: []policy.Option{policy.WithObserver(log.Observer())}, start: log.Start}, nil
}
