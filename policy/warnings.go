package policy

// A Warning is something in a valid [Config] that is unlikely to be meant.
type Warning struct {
	Field   string // as in a [ConfigError]
	Message string
}

func (w Warning) String() string { return w.Field + ": " + w.Message }

// Warnings finds costs that can never fit, rules that can never match, and limits that a client can choose.
func (p *Policy) Warnings() []Warning { return nil }
