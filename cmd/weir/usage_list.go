package main

type listFlags struct{}

func (*usageCommand) list() error { return nil }
