package main

import (
	"net/http"

	"github.com/weir/weir/internal/server/proxy"
)

type historyFlags struct{}

type historian struct{}

func (*node) openHistory() (reporter, error) { return reporter{}, nil }

func (*node) withHistory(api http.Handler) http.Handler { return api }

func (*node) showHistoryIn(*proxy.Config) {}
