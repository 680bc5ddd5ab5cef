package main

type decisionLogFlags struct{}

func (*node) openDecisionLog() (reporter, error) { return reporter{}, nil }
