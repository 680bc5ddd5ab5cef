package main

import "net/http"

func (*node) openTracing() (reporter, error) { return reporter{}, nil }

func (*node) traced(_ string, h http.Handler) http.Handler { return h }
