package main

import (
	"fmt"
	"strings"

	"github.com/weir/weir"
)

// checkLimitQuotes finds a --limit of several words that the shell has split for lack of quotes.
func checkLimitQuotes(args []string) error {
	for i, arg := range args {
		first, joined := strings.CutPrefix(arg, "--limit=")
		if !joined && (i == 0 || args[i-1] != "--limit") {
			continue
		}
		const mostWords = 12
		for end := min(len(args), i+mostWords); end > i+1; end-- {
			whole := first + " " + strings.Join(args[i+1:end], " ")
			if _, err := weir.ParseLimit(whole); err == nil {
				return fmt.Errorf("a limit with spaces needs quotes: --limit %q", whole)
			}
		}
	}
	return nil
}
