package main

func (*node) openAlerts() (reporter, error) { return reporter{}, nil }
